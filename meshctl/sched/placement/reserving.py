"""Keeps each placed instance's reservation and generation in line with its program."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.members import Alive, Marks
from meshctl.model.programs import Instance, Program, Reservation
from meshctl.sched.hardware.allotting import Lack, exists_on
from meshctl.sched.members.failing import count_success
from meshctl.sched.members.owner_busy import why_busy
from meshctl.sched.placement.queue import Queue
from meshctl.sched.score.filter import LACKING, SHORTAGES, Rejection, conflicts, misfit_in_place, unfitness
from meshctl.sched.states import stops_for_drain
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.view.unit_replica import UnitReplica, replica_of


def release(tick: Tick, name: str) -> None:
    """Frees what an instance has booked once its holder has confirmed the exit."""
    doc, program = tick.doc, tick.doc.programs[name]
    for _, instance in sorted(doc.replicas_of(name).items()):
        exited = (not instance.wanted(program) or instance.awaits_retry(program)) and not instance.active
        if not instance.reservation or instance.ident in doc.move_of:
            continue
        if exited:
            edit = tick.edit(replace(instance, reservation=None))
            if instance.result and instance.result.state == "done" and instance.finished(program):
                count_success(tick, edit, program, instance)
            tick.stage(edit)
        elif stops_for_drain(doc, program, instance):
            _stop_for_drain(tick, instance, instance.holder or "")


def _stop_for_drain(tick: Tick, instance: Instance, member: str) -> None:
    """Last, as it may serve the others."""
    doc = tick.doc
    others = (each for each in doc.in_use_on(member).values() if each.program not in tick.view.everywhere)
    if any(others) or any(m.source == member for m in doc.moves.values()):
        text = f"{instance.program} runs on {member} until the drain has moved the other programs"
        tick.blocked(instance.program, Explanation("waiting", "drain", text.__str__, member))
        return
    text = f"{instance.ident} is stopped for the drain of {member}, until `meshctl uncordon {member}`"
    edit = tick.edit(replace(instance, reservation=None)).expect(Marks.key_of(member))
    tick.stage(edit.note("waiting", text, instance.program, member))


class _Asking(NamedTuple):
    replica: UnitReplica
    holder: str
    instances: list[Instance]


def admit(tick: Tick, queue: Queue, anchor: str) -> None:
    """Books instances that are started again, and resizes those whose program has changed."""
    for asking in _askings(tick, anchor):
        _admit(tick, queue, [asking])


def admit_together(tick: Tick, queue: Queue, anchor: str) -> dict[str, str]:
    """All of them or none. Returns why it cannot start, by member."""
    return _admit(tick, queue, askings) if (askings := _askings(tick, anchor)) else {}


def _askings(tick: Tick, anchor: str) -> list[_Asking]:
    doc = tick.doc
    found: defaultdict[tuple[int, str], list[Instance]] = defaultdict(list)
    for name in tick.view.unit(anchor):
        program = doc.programs[name]
        declared = Reservation.of(program.spec)
        for index, instance in doc.replicas_of(name).items():
            at_rest = instance.holder in doc.members and instance.ident not in doc.move_of
            if (
                at_rest
                and (instance.reservation != declared or _lacks_hardware(tick, instance))
                and instance.wanted(program)
                and not instance.awaits_retry(program)
            ):
                found[index, instance.holder or ""].append(instance)
    return [
        _Asking(replica_of(doc, anchor, [each.program for each in instances], index, resized=True), holder, instances)
        for (index, holder), instances in sorted(found.items())
        if doc.is_up(holder) and not stops_for_drain(doc, doc.programs[anchor], instances[0])
    ]


def _lacks_hardware(tick: Tick, instance: Instance) -> bool:
    if instance.allocation is None:
        return not instance.booked
    return not exists_on(tick.doc.members[instance.holder or ""], instance.allocation)


def _admit(tick: Tick, queue: Queue, askings: list[_Asking]) -> dict[str, str]:
    edit, refused, cramped = tick.edit(), False, dict[str, Rejection]()
    for asking in askings:
        starts = not all(instance.booked for instance in asking.instances)
        booked = _obstacle(tick, asking, starts) or _booked(tick, asking)
        if isinstance(booked, Rejection):
            _explain(tick, asking, "cannot start" if starts else "keeps its old size", booked)
            refused, cramped = True, cramped | ({asking.holder: booked} if starts else {})
        else:
            edit.put(*booked).expect(Alive.key_of(asking.holder), Marks.key_of(asking.holder))
            edit.expect(*map(Program.key_of, asking.replica.programs))
    if not refused:
        tick.stage(edit)
    elif cramped and set(cramped.values()).issubset(SHORTAGES):
        queue.preempt_for({asking.holder: asking.replica for asking in askings if asking.holder in cramped})
        queue.keep_holders(askings[0].replica.anchor, [asking.holder for asking in askings], cramped)
    return {member: obstacle.text for member, obstacle in cramped.items()}


def _obstacle(tick: Tick, asking: _Asking, starts: bool) -> Rejection:
    replica, holder, _ = asking
    if (misfit := misfit_in_place(tick.view, replica, holder)) or not starts:
        return misfit
    # A standby may be a member that only keeps copies.
    is_on_a_standby = any(each.origin and each.origin.instant for each in asking.instances)
    if is_on_a_standby and (ruled_out := unfitness(tick.view, replica, holder)):
        return ruled_out
    busy = replica.minds_owner and why_busy(tick.doc, holder)
    return Rejection.BUSY if busy else conflicts(tick.view, replica, None).get(holder, Rejection.NONE)


def _booked(tick: Tick, asking: _Asking) -> list[Instance] | Rejection:
    wanted = {each.ident: Reservation.of(tick.doc.programs[each.program].spec) for each in asking.instances}
    given = tick.view.allot(asking.holder, wanted)
    if isinstance(given, Lack):
        return LACKING[given]
    return [
        replace(each, reservation=wanted[each.ident], allocation=given.get(each.ident)) for each in asking.instances
    ]


def _explain(tick: Tick, asking: _Asking, what: str, obstacle: Rejection) -> None:
    for name in asking.replica.programs:
        text = f"{name} {what} on {asking.holder}: {obstacle.text}"
        tick.blocked(name, Explanation("waiting", f"admit {obstacle.name}", text.__str__, asking.holder))


def roll_out(tick: Tick, name: str) -> None:
    """Restarts replicas on a changed program one at a time, each once those before it are running."""
    doc, program = tick.doc, tick.doc.programs[name]
    replicas = [each for _, each in sorted(doc.replicas_of(name).items()) if each.holder and each.wanted(program)]
    behind = [each for each in replicas if each.generation < program.generation]
    if not behind:
        return
    tick.view.unsettled.add(name)
    declared = Reservation.of(program.spec)
    restarting = [e for e in replicas if e not in behind and e.reservation and not _has_restarted(tick, program, e)]
    for instance in behind:
        if instance.reservation != declared or instance.ident in doc.move_of:
            continue
        # Restarting one that is not serving costs nothing, and is how a broken command gets mended.
        if not restarting or not _is_serving(tick, instance):
            tick.stage(tick.edit(replace(instance, generation=program.generation)))
            restarting += [instance] if doc.is_up(instance.holder) else []
        else:
            text = f"{name} restarts one replica at a time, and waits for {restarting[0].ident} to be ready"
            tick.explain(name, Explanation("waiting", "restart", text.__str__))


def _has_restarted(tick: Tick, program: Program, instance: Instance) -> bool:
    return not tick.doc.is_up(instance.holder) or _is_serving(tick, instance, program.generation)


def _is_serving(tick: Tick, instance: Instance, generation: int = 0) -> bool:
    process = tick.doc.process_of(instance)
    return process is not None and process.state == "running" and process.generation >= generation
