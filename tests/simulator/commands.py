"""What operators do, through the real commands. Each acts on or near `member`, and may be refused."""

from collections.abc import Callable
from random import Random
from typing import Any

from msgspec.structs import replace

from meshctl.model.errors import MeshError
from meshctl.model.meshfile import MeshFile
from meshctl.model.programs import Instance
from meshctl.model.spec import Spec
from meshctl.sched import pause
from meshctl.sched.commands import applying, operators, recovery
from meshctl.sched.groups import commands as group_commands
from tests.fakes.programs import FINISHES
from tests.simulator.files import pick_fence
from tests.simulator.mesh import Mesh

Event = Callable[[Mesh, Random, str], None]


def attempt(event: Event, mesh: Mesh, rng: Random, member: str) -> None:
    mesh.time.tell(member, f"meets {event.__name__}")
    try:
        event(mesh, rng, member)
    except MeshError as error:
        mesh.time.tell("operator", "is refused", error)


def _later(event: Event, mesh: Mesh, rng: Random, member: str) -> None:
    mesh.time.after(0.2 + 12 * rng.random() ** 2, lambda: attempt(event, mesh, rng, member))


def _instance(mesh: Mesh, rng: Random, member: str) -> Instance:
    instances = mesh.doc.held_by(member) or mesh.doc.instances
    if not instances:
        raise MeshError("nothing is placed")
    return instances[rng.choice(sorted(instances))]


def _apply(mesh: Mesh, file: MeshFile) -> None:
    mesh.operate(*applying.apply(mesh.doc, file, "mesh.toml", mesh.token()))


def _change_unit(mesh: Mesh, name: str, **fields: Any) -> None:
    unit = {each.name: each.spec for each in mesh.doc.programs.values() if each.name[0] == name[0]}
    specs = {name: replace(spec, **fields) for name, spec in sorted(unit.items())}
    sized = {name: replace(spec, group_size=spec.replicas) for name, spec in specs.items() if spec.lockstep}
    _apply(mesh, MeshFile({}, specs | sized))


def move(mesh: Mesh, rng: Random, member: str) -> None:
    instance = _instance(mesh, rng, member)
    target = rng.choice([name for name in mesh.machines if name != instance.holder])
    mesh.operate(operators.move(mesh.doc, instance.ident, target, mesh.token()))


def stop(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.operate(operators.stop(mesh.doc, _instance(mesh, rng, member).program))
    _later(start, mesh, rng, member)


def start(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.operate(operators.start(mesh.doc, _instance(mesh, rng, member).program))


def remove(mesh: Mesh, rng: Random, member: str) -> None:
    program = mesh.doc.programs[_instance(mesh, rng, member).program]

    def revive(mesh: Mesh, rng: Random, member: str) -> None:
        _apply(mesh, MeshFile({}, {program.name: program.spec}))

    mesh.operate(operators.remove(mesh.doc, program.name))
    if rng.random() < 0.8:
        mesh.time.after(rng.choice((0.0, 8.0)), lambda: _later(revive, mesh, rng, member))


def remove_twice(mesh: Mesh, rng: Random, member: str) -> None:
    """With a brief revival in between."""
    program = mesh.doc.programs[_instance(mesh, rng, member).program]

    def remove_it(mesh: Mesh, rng: Random, member: str) -> None:
        mesh.operate(operators.remove(mesh.doc, program.name))

    def revive(mesh: Mesh, rng: Random, member: str) -> None:
        _apply(mesh, MeshFile({}, {program.name: program.spec}))
        mesh.time.after(rng.uniform(0.05, 1.0), lambda: attempt(remove_it, mesh, rng, member))

    remove_it(mesh, rng, member)
    mesh.time.after(rng.uniform(1.0, 4.0), lambda: attempt(revive, mesh, rng, member))


def change_command(mesh: Mesh, rng: Random, member: str) -> None:
    _change_unit(mesh, _instance(mesh, rng, member).program, command=("run", mesh.token()), cpu=rng.choice((0.25, 0.5)))


def change_on_loss(mesh: Mesh, rng: Random, member: str) -> None:
    name = _instance(mesh, rng, member).program
    _change_unit(mesh, name, on_loss="replace" if mesh.doc.programs[name].spec.on_loss == "wait" else "wait")


def change_replicas(mesh: Mesh, rng: Random, member: str) -> None:
    name = _instance(mesh, rng, member).program
    _change_unit(mesh, name, replicas=2 if mesh.doc.programs[name].spec.replicas == 1 else 1)


def change_standbys(mesh: Mesh, rng: Random, member: str) -> None:
    spec = mesh.doc.programs[name := _instance(mesh, rng, member).program].spec
    if spec.replicas != "all" and spec.migrate != "stateless":
        _change_unit(mesh, name, standbys=rng.choice((0, 1, 1, 2)))


def submit_array(mesh: Mesh, rng: Random, member: str) -> None:
    spec = Spec(("run",), {FINISHES: ""}, kind="job", cpu=1.0, stop_timeout=1.5, max_restarts=0, at_once=2)
    spec = replace(spec, setup=rng.choice(((), ("install",))), time_limit=rng.choice((None, 4.0)))
    _apply(mesh, MeshFile({}, {f"s.{number}": replace(spec, task=number) for number in range(4)}))


def submit_urgent_job(mesh: Mesh, rng: Random, member: str) -> None:
    """It needs the whole member."""
    spec = Spec(("run", mesh.token()), {FINISHES: "0"}, kind="job", cpu=3.5, priority=1, pin=(member,))
    _apply(mesh, MeshFile({}, {"u": replace(spec, stop_timeout=1.5)}))


def change_setup(mesh: Mesh, rng: Random, member: str) -> None:
    _change_unit(mesh, _instance(mesh, rng, member).program, setup=("install", mesh.token()))


def resize_group(mesh: Mesh, rng: Random, member: str) -> None:
    _change_unit(mesh, "p", replicas=rng.choice((1, 2, 3)))
    _later(reform, mesh, rng, member)


def toggle_lockstep(mesh: Mesh, rng: Random, member: str) -> None:
    spec = operators.find_program(mesh.doc, "p").spec
    size = 0 if spec.lockstep else spec.replicas
    _apply(mesh, MeshFile({}, {"p": replace(spec, lockstep=not spec.lockstep, group_size=size)}))


def reform(mesh: Mesh, rng: Random, member: str) -> None:
    for name, group in sorted(mesh.doc.groups.items()):
        if group.proposal:
            mesh.operate(group_commands.reform(mesh.doc, name))


def toggle_autoreform(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.operate(operators.set_autoreform(mesh.doc, not mesh.doc.control.autoreform))


def displace_rank(mesh: Mesh, rng: Random, member: str) -> None:
    rng.choice((drain, owner_arrives, owner_claims))(mesh, rng, member)
    mesh.time.after(rng.uniform(1.5, 5.0), lambda: attempt(reform, mesh, rng, member))


def apply_policy(mesh: Mesh, **keys: object) -> None:
    _apply(mesh, MeshFile(keys))


def change_fence(mesh: Mesh, rng: Random, member: str) -> None:
    apply_policy(mesh, **pick_fence(rng))


def drain(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.operate(operators.drain(mesh.doc, member))
    _later(uncordon, mesh, rng, member)


def uncordon(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.operate(operators.uncordon(mesh.doc, member))


def pause_or_resume(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.operate((pause.resume if mesh.doc.control.paused else pause.begin)(mesh.doc, mesh.token()))


def owner_claims(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.operate(operators.owner_busy(mesh.doc, member, mesh.token(), rng.choice((None, 5.0))))


def owner_arrives(mesh: Mesh, rng: Random, member: str) -> None:
    """And leaves the other machines."""
    for name, machine in mesh.machines.items():
        machine.sensors.person = name == member


def load_shifts(mesh: Mesh, rng: Random, member: str) -> None:
    """To this member, and too little of it to make the member busy."""
    for name, machine in mesh.machines.items():
        machine.sensors.foreign_cpu = 1.9 * (name == member)


def recover(mesh: Mesh, rng: Random, member: str) -> None:
    """The operator's word is true: the holder is off, or itself says that the state is gone."""
    for id, instance in sorted(mesh.doc.held_by(member).items()):
        if mesh.machines[member].off or (instance.missing and mesh.doc.is_up(member)):
            source = rng.choice([None, None, *mesh.machines])
            mesh.operate(*recovery.recover(mesh.doc, id, mesh.token(), source, empty=rng.random() < 0.2).edits)


def forget(mesh: Mesh, rng: Random, member: str) -> None:
    if mesh.machines[member].off:
        mesh.operate(*recovery.forget(mesh.doc, member, mesh.token()).edits)


def go_back(mesh: Mesh, rng: Random, member: str) -> None:
    """To an earlier copy, of an instance whose holder is up."""
    instance = _instance(mesh, rng, member)
    if mesh.doc.is_up(instance.holder) and (members := sorted(mesh.doc.copies_of(instance.ident))):
        mesh.operate(*recovery.recover(mesh.doc, instance.ident, mesh.token(), rng.choice(members)).edits)
