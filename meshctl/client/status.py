"""The document as an operator sees it."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from meshctl.client.values import (
    GpuStatus,
    GroupStatus,
    InstanceStatus,
    MemberStatus,
    MoveRequest,
    MoveStatus,
    PauseStatus,
    ProgramStatus,
    Resources,
    Sensors,
    StandbyStatus,
    Status,
    Totals,
    UnknownCopy,
)
from meshctl.model.copies import INCOMING, Copy, standby_path, state_path
from meshctl.model.document import Document
from meshctl.model.groups import Group
from meshctl.model.hardware import Allocation
from meshctl.model.members import Leftover, Member, Report
from meshctl.model.moves import Move
from meshctl.model.process import OWNER, Process
from meshctl.model.programs import Instance, Program
from meshctl.model.standbys import Standby
from meshctl.sched.hardware.gpus import free_gpu_mem
from meshctl.sched.members.owner_busy import reaction_of, why_busy
from meshctl.sched.pause import left_s, pause_of
from meshctl.sched.placement.survivors import why_missing
from meshctl.sched.standbys.ages import ages_of
from meshctl.sched.states import has_finished_its_part, is_stopped_for_drain, shown_instances, state_of, why_yielding
from meshctl.sched.view.books import Amounts, Booking, bookings_of
from meshctl.sched.worker.acknowledge import should_run
from meshctl.sched.worker.images import awaits_image


def status_of(doc: Document, store: str, mesh: str, wall: float | None = None) -> Status:
    booked, wall = _bookings_by_member(doc), time.time() if wall is None else wall
    members = {name: member_status(doc, each, booked[name]) for name, each in sorted(doc.members.items())}
    programs = {name: program_status(doc, each, wall) for name, each in sorted(doc.programs.items())}
    return assembled(doc, store, mesh, wall, members, programs, _unknown_copies(doc))


def assembled(
    doc: Document,
    store: str,
    mesh: str,
    wall: float,
    members: dict[str, MemberStatus],
    programs: dict[str, ProgramStatus],
    unknown: Iterable[UnknownCopy],
) -> Status:
    """The status, from those of its parts that take long to work out."""
    up = [member for member in members.values() if member.up]
    return Status(
        store=store,
        mesh=mesh,
        leader=leader_of(doc),
        paused=doc.control.paused,
        pause=pause_status(doc, mesh_now(doc, wall)),
        members=members,
        totals=Totals(_sum([each.capacity for each in up]), _sum([each.unused for each in up])),
        programs={name: each for name, each in programs.items() if each.instances or not doc.programs[name].removed},
        moves=tuple(move_status(doc, move) for _, move in sorted(doc.moves.items())),
        requests=tuple(MoveRequest(each.id, id, each.target) for id, each in sorted(doc.requests.items())),
        unknown_copies=tuple(sorted(unknown, key=lambda copy: (copy.member, copy.instance))),
        unreadable=dict(sorted(doc.unreadable.items())),
        scheduler_fault=doc.scheduler_fault,
    )


def mesh_now(doc: Document, wall: float) -> float:
    clock = doc.mesh_time
    return clock.now + (max(wall - clock.wall, 0) if doc.leader else 0)  # mesh time stands still with no leader


def pause_status(doc: Document, now: float) -> PauseStatus | None:
    pause, left = pause_of(doc), left_s(doc.control, now)
    return PauseStatus(pause.by, pause.reason, left and round(left, 1)) if pause else None


def leader_of(doc: Document) -> str | None:
    return doc.leader.name if doc.leader else None


def program_status(doc: Document, program: Program, wall: float | None = None) -> ProgramStatus:
    """With `wall`, the time of day, it has the standbys too."""
    shown, history = shown_instances(doc, program), doc.history_of(program.name)
    group = doc.groups.get(program.name, Group(program.name)) if program.spec.lockstep else None
    instances = []
    for index, instance in shown.items():
        status = _instance(doc, program, instance) if instance else InstanceStatus(index, state_of(doc, program, None))
        if wall and instance and (instance.standbys or instance.former_standbys or instance.standby_shortfall):
            standbys = tuple(StandbyStatus(*age) for age in ages_of(doc, instance, wall))
            status = replace(status, standbys=standbys, standby_shortfall=instance.standby_shortfall)
        instances.append(_as_rank(status, instance, group) if group and instance and instance.holder else status)
    waiting = bool(history.reason or not history.last)
    gang = group_status(group) if group else None
    why, spec = doc.why(program.name), program.spec
    return ProgramStatus(
        why, waiting, tuple(instances), gang, spec.publish, program.array, spec.task, program.belongs_to
    )


def group_status(group: Group) -> GroupStatus:
    return GroupStatus(
        group.epoch, group.members, group.proposal.members if group.proposal else None, group.target or None
    )


def _as_rank(status: InstanceStatus, rank: Instance, group: Group) -> InstanceStatus:
    """Its epoch and its restarts are its group's."""
    status = replace(status, epoch=group.epoch, restarts=group.restarts)
    part = rank.part if rank.part and rank.part.round == group.round else None
    if status.state == "failed":
        return replace(status, reason=part.reason if part and part.reason else "another rank has failed")
    if status.state == "running" and has_finished_its_part(rank):
        return replace(status, exit_code=0, reason="it has exited; other ranks have not")
    return status


def move_status(doc: Document, move: Move) -> MoveStatus:
    outcome = doc.outcome_of(move, move.target)
    done, total = (outcome.done_bytes, outcome.total_bytes) if outcome else (0, 0)
    return MoveStatus(
        move.id, move.programs, move.index, move.source, move.target, move.phase, move.forced, move.why, done, total
    )


def _bookings_by_member(doc: Document) -> defaultdict[str, dict[str, Booking]]:
    booked: defaultdict[str, dict[str, Booking]] = defaultdict(dict)
    for id in doc.instances:
        for member, booking in bookings_of(doc, id).items():
            booked[member][id] = booking
    return booked


def _unused(member: Member, booked: Sequence[Amounts]) -> Resources:
    cpu = round(member.cpu - sum(each.millicores for each in booked) / 1000, 3)
    watts = None if member.watts is None else round(member.watts - sum(each.milliwatts for each in booked) / 1000, 3)
    return Resources(cpu, member.mem - sum(each.mem for each in booked), watts)


def member_status(doc: Document, member: Member, booked: dict[str, Booking]) -> MemberStatus:
    marks, release = doc.marks_of(member.name), doc.release_of(member.name)
    report = doc.reports.get(member.name)
    return MemberStatus(
        up=doc.is_up(member.name),
        cordoned=marks.cordoned,
        draining=marks.draining,
        busy=why_busy(doc, member.name),
        capacity=Resources(member.cpu, member.mem, member.watts),
        unused=_unused(member, [each.amounts for each in booked.values()]),
        sensors=_sensors(doc, member.name),
        address=member.address,
        labels=member.labels,
        data_dir=member.data_dir,
        containment=member.containment,
        unenforced=member.unenforced,
        owned=member.owned,
        on_owner=member.on_owner,
        allowed_users=member.allowed_users,
        gpus=tuple(_gpus(member, {id: each.allocation for id, each in booked.items() if each.allocation})),
        version=release.version,
        keeper_version=release.keeper_version,
        unpublished=tuple(report.unpublished.values()) if report and doc.is_up(member.name) else (),
        cannot_lead="; ".join(member.cannot_lead) or None,
        disk_fault=doc.disk_fault_of(member.name),
        shunned=member.name in doc.failing and doc.failing[member.name].shunned_until is not None,
    )


def _gpus(member: Member, booked: dict[str, Allocation]) -> Iterator[GpuStatus]:
    free = free_gpu_mem(member, booked.values())
    for gpu in member.gpus:
        users = tuple(sorted(id for id, allocation in booked.items() if gpu.uuid in allocation.gpus))
        yield GpuStatus(gpu.uuid, gpu.model, gpu.mem, free[gpu.uuid], users)


def _sensors(doc: Document, member: str) -> Sensors:
    load = doc.loads.get(member)
    if load is None or not doc.is_up(member):
        return Sensors()
    return Sensors(load.foreign_cpu, load.smooth_mem, load.psi_cpu, load.gpu_share, load.person, load.free_disk)


def _sum(parts: Sequence[Resources]) -> Resources:
    watts = [part.watts for part in parts if part.watts is not None]
    cpu = round(sum(part.cpu for part in parts), 3)
    return Resources(cpu, sum(part.mem for part in parts), round(sum(watts), 3) if watts else None)


def _instance(doc: Document, program: Program, instance: Instance) -> InstanceStatus:
    if instance.holder is None:
        return InstanceStatus(instance.index, "pending", epoch=instance.fencing_token, moves=instance.moves)
    process, member = doc.process_of(instance), doc.members.get(instance.holder)
    state = state_of(doc, program, instance)
    ending = instance.result if instance.finished(program) else process
    allocation = instance.allocated or Allocation()
    spent = instance.spent_by(program) if instance.finished(program) else None
    return InstanceStatus(
        index=instance.index,
        state=state,
        member=instance.holder,
        pid=process.pid if process and not process.over and state in ("starting", "running", "frozen") else None,
        epoch=instance.fencing_token,
        state_dir=state_path(member.data_dir, instance.ident) if member else None,
        ports=instance.ports | {name: port for name, port in program.spec.ports.items() if port != "auto"},
        restarts=process.restarts if process else 0,
        exit_code=ending.exit_code if ending else None,
        reason=_with_obstacle(_reason(doc, program, instance, instance.holder, process), process),
        outdated=bool(process and not process.over and process.generation != program.generation),
        cpus={str(core): pieces for core, pieces in allocation.cores.items()},
        gpus=allocation.gpus,
        moves=instance.moves,
        run_s=spent.run_s if spent else None,
        cpu_s=spent.cpu_s if spent else None,
        peak_mem=spent.peak_mem if spent else None,
    )


def _with_obstacle(reason: str | None, process: Process | None) -> str | None:
    return "; ".join(filter(None, (reason, process.why_it_stays))) if process and process.obstacle else reason


def _reason(doc: Document, program: Program, instance: Instance, holder: str, process: Process | None) -> str | None:
    if not doc.is_up(holder):
        return f"{holder} is down"
    if instance.missing:
        return why_missing(doc, instance, "state directory")
    if (report := doc.reports.get(holder)) and instance.ident in report.problems:
        return report.problems[instance.ident]
    if is_stopped_for_drain(doc, program, instance):
        return f"{'being ' * instance.active}stopped for the drain of {holder}"
    if instance.active and not instance.wanted(program) and not instance.finished(program):
        return "it is being stopped"
    if process and process.frozen and not process.over:
        text = f"frozen for: {', '.join(process.frozen)}"
        return reaction_of(doc, program.spec, holder).explained(text, holder) if OWNER in process.frozen else text
    if yielding := why_yielding(doc, program, instance, process):
        return yielding
    if instance.active and awaits_image(program, instance):
        return f"{program.spec.image} is being pulled"
    has_begun = process is not None and process.generation == program.generation and process.state != "stopped"
    if program.spec.setup and not has_begun and should_run(program, instance):
        return "its setup runs"
    return process.reason if process else None


def _unknown_copies(doc: Document) -> Iterator[UnknownCopy]:
    listings: list[Report | Leftover] = [*doc.reports.values(), *doc.leftovers.values()]
    ids = {copy.id for each in listings for copy in each.copies if _is_unknown(doc, copy)}
    ids |= {each.id for each in doc.table(Standby).values() if each.copy and _is_unknown(doc, each.copy)}
    return (copy for id in ids for copy in unknown_copies_of(doc, id))


def unknown_copies_of(doc: Document, id: str) -> list[UnknownCopy]:
    found = []
    for name, copies in doc.copies_of(id).items():
        for copy in copies:
            if name in doc.members and _is_unknown(doc, copy):
                data_dir = doc.members[name].data_dir
                path = standby_path(data_dir, copy.id) if copy.instant else state_path(data_dir, copy.id, copy.slot)
                found.append(UnknownCopy(name, copy.id, copy.epoch, path))
    return found


def _is_unknown(doc: Document, copy: Copy) -> bool:
    instance = doc.instances.get(copy.id)
    lineages = (instance.lineage, instance.origin and instance.origin.lineage) if instance else ()
    return copy.lineage not in lineages and copy.intact and copy.slot != INCOMING and not doc.is_erased(copy)
