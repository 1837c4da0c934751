"""Once the faults have healed and the operator has lifted every hindrance, the mesh must come to rest as declared."""

from collections.abc import Iterator
from contextlib import suppress

from meshctl.model.copies import CURRENT, INCOMING
from meshctl.model.errors import MeshError
from meshctl.model.programs import Instance, Program, program_of
from meshctl.sched import pause
from meshctl.sched.commands import operators, recovery
from meshctl.sched.groups.gang import gang_of
from meshctl.sched.standbys.keeping import is_named
from tests.fakes.memory import LOST
from tests.simulator.ledger import CONVERGES, MOVES_END, Violation
from tests.simulator.machine import Machine
from tests.simulator.mesh import Mesh

# Beyond the longest back-off of a move.
PATIENCE_S = 900.0


async def converge(mesh: Mesh, patience_s: float) -> None:
    waited_s, step_s = 0.0, 1.0
    _heal(mesh)
    while unrest := next(_unrest(mesh), None):
        if waited_s > patience_s:
            raise Violation(MOVES_END if mesh.doc.moves else CONVERGES, unrest)
        await mesh.time.sleep(step_s)
        waited_s, step_s = waited_s + step_s, step_s * 1.1
        _heal(mesh)


def _heal(mesh: Mesh) -> None:
    doc = mesh.doc
    mesh.operate(pause.resume(doc, mesh.token()))
    if doc.groups:
        mesh.operate(operators.set_autoreform(doc, True))
    for machine in mesh.machines.values():
        machine.keeper.broken.clear()
        machine.sensors.person, machine.sensors.foreign_cpu = False, 0.0
        with suppress(MeshError):
            _lift_hindrances(mesh, machine)
    waiting = (doc.process_of(each) for each in doc.instances.values())
    for name in sorted({program_of(each.id) for each in waiting if each and each.reason == LOST and not each.over}):
        with suppress(MeshError):
            mesh.operate(operators.restart(doc, name))
    # A holder that is down may have found the state again and be running it, and then the operator's word is false.
    missing = [each for each in doc.instances.values() if each.missing and doc.is_up(each.holder)]
    lost = {each.ident for each in missing if _needs_an_operator(doc.programs[each.program])}
    unknown = {copy.id for report in doc.reports.values() for copy in report.copies} - doc.instances.keys()
    for id in sorted(lost | unknown):
        with suppress(MeshError):
            mesh.operate(*recovery.recover(doc, id, mesh.token(), empty=True).edits)


def _lift_hindrances(mesh: Mesh, machine: Machine) -> None:
    doc, name = mesh.doc, machine.name
    if machine.gone_for_good and not doc.moves:  # they must end with no help
        mesh.operate(*recovery.forget(doc, name, mesh.token()).edits)
    elif marks := doc.marks.get(name):
        mesh.operate(operators.uncordon(doc, name) if marks.cordoned else operators.owner_auto(doc, name))


def _needs_an_operator(program: Program) -> bool:
    return program.spec.on_loss == "wait" or program.spec.replicas == "all"


def _unrest(mesh: Mesh) -> Iterator[str]:
    doc = mesh.doc
    for record in (*doc.moves.values(), *doc.outcomes.values(), *doc.pending_notes.values()):
        yield f"{record} is still there"
    if doc.leader is None or mesh.server.in_flight or mesh.has_backup or doc.catch_up.open:
        yield "there is no leader, a write is on its way, or a restore is not over"
    for machine in mesh.machines.values():
        if not machine.gone_for_good:
            yield from _unrest_on(mesh, machine)
        elif machine.name in doc.members:
            yield f"{machine.name} is not forgotten"
    # A program has one reason, so of two requests for its replicas only one is explained.
    reasons = " ".join(each.reason.cause for each in doc.histories.values() if each.reason)
    for id in doc.requests:
        if not any(f"/{each.id}" in reasons for each in doc.requests.values() if each.instance[0] == id[0]):
            yield f"the request to move {id} waits with no reason"
    for program in doc.programs.values():
        is_pinned_to_the_lost = not set(program.spec.pin) <= doc.members.keys()
        if not (is_pinned_to_the_lost or _is_entangled(mesh, program) or _is_larger_than_the_mesh(mesh, program)):
            yield from _unrest_of(mesh, program)
    for name, group in doc.groups.items():
        if (group.target or group.proposal) and not doc.programs[name].removed:
            yield f"{name} has yet to be re-formed: {doc.why(name)}"


def _is_larger_than_the_mesh(mesh: Mesh, program: Program) -> bool:
    lead = mesh.doc.programs.get(program.name[0])
    return lead is not None and lead.spec.replicas != "all" and lead.spec.replicas > len(mesh.doc.members)


def _is_entangled(mesh: Mesh, program: Program) -> bool:
    """Two replicas of a unit that were split can each stand in the other's way. That is said, and left to a `move`."""
    unit = [name for name in mesh.doc.programs if name[0] == program.name[0]]
    reasons = [reason.text for name in unit if (reason := mesh.doc.history_of(name).reason)]
    return len(unit) > 1 and any("has another replica" in reason for reason in reasons)


def _unrest_on(mesh: Mesh, machine: Machine) -> Iterator[str]:
    doc, name, agent = mesh.doc, machine.name, machine.agent
    if not (machine.life.awake and agent.joined.is_set() and doc.is_up(name)) or agent.locks.taken or machine.link.cut:
        yield f"{name} is away or at work"
    for id, process in machine.keeper.processes.items():
        instance = doc.held_by(name).get(id)
        wanted = instance and instance.epoch == process.epoch and instance.wanted(doc.programs[instance.program])
        if not (wanted or process.over):
            yield f"{id} is still {process.state} on {name}"
    for copy in machine.disk.copies():
        known = copy.id in doc.instances and copy.lineage == doc.instances[copy.id].lineage
        if copy.slot == INCOMING and copy.intact and (known or not copy.verified):  # unknown whole state is kept
            yield f"{name} still has a staged copy of {copy.id}"
    for id in machine.disk.standby_dirs.ids():
        instance = doc.instances.get(id)
        if instance and instance.has_state and not instance.missing and not is_named(instance, name):
            yield f"{name} still has a standby copy of {id}"


def _unrest_of(mesh: Mesh, program: Program) -> Iterator[str]:
    placed = [each for each in mesh.doc.replicas_of(program.name).values() if each.holder]
    declared = [each for each in placed if program.declares(each.index)]
    replicas = len(mesh.doc.members) if program.spec.replicas == "all" else program.spec.replicas
    if program.name[0] in mesh.doc.groups and not gang_of(mesh.doc, program.name[0]).is_wanted:
        replicas = gang_of(mesh.doc, program.name[0]).size  # it grows only when it runs
    hosts = [each.holder for each in declared if each.wanted(program)]
    if not program.removed and (len(declared) < replicas or len(set(hosts)) < len(hosts)):
        yield f"{program.name} lacks a replica: {mesh.doc.why(program.name)}"
    for instance in placed:
        if instance.wanted(program) and not _is_serving(mesh, program, instance):
            yield f"{instance.ident} is not running as declared: {mesh.doc.why(program.name)}"
        elif not instance.wanted(program) and (instance.active or instance.reservation):
            yield f"{instance.ident} is still booked"
        if program.spec.migrate != "stateless" and program.spec.standbys and program.declares(instance.index):
            yield from _unrest_of_standbys(mesh, program, instance)


def _unrest_of_standbys(mesh: Mesh, program: Program, instance: Instance) -> Iterator[str]:
    doc, id = mesh.doc, instance.ident
    unit = (each for each in doc.instances.values() if (each.program[0], each.index) == (id[0], instance.index))
    if any(each.missing for each in unit):  # its standbys are then left as they are
        return
    if len(instance.standbys) < min(program.spec.standbys, len(doc.members) - 1):
        yield f"{id} has too few standbys: {instance.standby_shortfall}"
    for name in instance.standbys:
        if not doc.has_standby_copy(instance, name) or not (instance.in_use or name in instance.synced):
            yield f"{id} is not synced to {name}"


def _is_serving(mesh: Mesh, program: Program, instance: Instance) -> bool:
    machine = mesh.machines[instance.holder or ""]
    process, copy = machine.keeper.processes.get(instance.ident), machine.disk.dirs.copies(instance.ident).get(CURRENT)
    if process is None or copy is None or copy.seal or not copy.intact or process.frozen:
        return False
    fence_s = mesh.doc.policy.fence if program.spec.fenced else None
    found = (process.state, process.epoch, process.generation, process.fence_s, instance.fence_s)
    return found == ("running", instance.epoch, program.generation, fence_s, fence_s)
