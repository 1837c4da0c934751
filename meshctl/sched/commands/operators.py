"""Operators' commands as compare-and-swap edits, so that they work with no leader.

`id` is a fresh random token. An edit with nothing to write means that the mesh is already as asked.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.keys import without_needs
from meshctl.model.members import Failing, Member, OwnerClaim
from meshctl.model.meshfile import check_policy
from meshctl.model.moves import Request
from meshctl.model.names import shown, split_instance, suggestion
from meshctl.model.program_input import check_pin
from meshctl.model.programs import Bounds, Instance, Program, ProgramHistory, program_of
from meshctl.model.record import Record
from meshctl.model.roles import Env, prefix_of
from meshctl.model.spec import Spec
from meshctl.sched import pause
from meshctl.sched.view.units import anchor_of, unit_of, why_immovable

MAX_FORMER_BOUNDS = 8


def find_program(doc: Document, name: str) -> Program:
    if split_instance(name)[1] is not None:
        raise BadInput(f"this acts on all replicas of a program: name it without an index, not as {shown(name)}")
    program = doc.programs.get(name)
    if program is None or program.removed:
        if tasks := doc.arrays.get(name):
            raise BadInput(f"{name} is an array; name one of its tasks, as in {tasks[min(tasks)].name}")
        known = [*(each.name for each in doc.programs.values() if not (each.removed or each.array)), *doc.arrays]
        unreadable = doc.unreadable.get(Program.key_of(name))
        raise MeshError(unreadable) if unreadable else BadInput(f"no program {shown(name)}{suggestion(name, known)}")
    return program


def find_programs(doc: Document, names: Iterable[str]) -> list[Program]:
    """The name of an array stands for its tasks."""
    found = (each for name in names for each in tasks_of(doc, name) or [find_program(doc, name)])
    return list({program.name: program for program in found}.values())


def tasks_of(doc: Document, name: str) -> list[Program]:
    """By number. None if it is no array."""
    return [task for _, task in sorted(doc.arrays.get(name, {}).items())]


def find_member(doc: Document, name: str) -> Member:
    if name not in doc.members:
        unreadable = doc.unreadable.get(Member.key_of(name))
        raise (
            MeshError(unreadable) if unreadable else BadInput(f"no member {shown(name)}{suggestion(name, doc.members)}")
        )
    return doc.members[name]


def find_index(doc: Document, reference: str) -> tuple[Program, int]:
    """`P:INDEX`, or `P` when it has one replica."""
    name, index = split_instance(reference)
    program = find_program(doc, name)
    if index is None and program.spec.replicas != 1:
        raise BadInput(f"{name} has several replicas: name one, as in {name}:0")
    if not program.declares(index or 0):
        raise BadInput(f"{name} has no replica {index}")
    return program, index or 0


def find_replicas(doc: Document, reference: str) -> tuple[Program, int | None]:
    """`P:INDEX`, or `P` for all of them."""
    name, index = split_instance(reference)
    return (find_program(doc, name), None) if index is None else find_index(doc, reference)


def find_instance(doc: Document, reference: str) -> Instance:
    program, index = find_index(doc, reference)
    instance = doc.replicas_of(program.name).get(index)
    if instance is None or instance.holder is None:
        raise MeshError(f"{reference} is not placed yet: {doc.why(program.name)}")
    return instance


def set_policy(doc: Document, settings: Mapping[str, object]) -> Edit:
    policy = replace(doc.policy, **settings)
    check_policy(policy)
    if policy.sets_min_gain != doc.policy.sets_min_gain:  # even if the figure is the same
        return pause.rewrite_control(doc, replace(doc.control, policy=policy))
    return _set_control(doc, policy=policy)


def set_autoreform(doc: Document, on: bool) -> Edit:
    return _set_control(doc, autoreform=on)


def _set_control(doc: Document, **fields: object) -> Edit:
    control = replace(doc.control, **fields)
    return Edit(doc).expect(control.key) if control == doc.control else pause.rewrite_control(doc, control)


def for_each(command: Callable[[Document, str], Edit], doc: Document, names: Iterable[str]) -> list[Edit]:
    return [command(doc, program.name) for program in find_programs(doc, names)]


def stop(doc: Document, name: str) -> Edit:
    program = find_program(doc, name)
    return _change(doc, program, replace(program, stopped=True))


def start(doc: Document, name: str) -> Edit:
    """A job that has finished runs again."""
    program = find_program(doc, name)
    replicas = [each for each in doc.replicas_of(name).values() if program.declares(each.index)]
    again = bool(replicas) and all(each.finished(program) for each in replicas)
    return _change(doc, program, replace(program, stopped=False, generation=program.generation + again))


def start_all(doc: Document, names: Iterable[str]) -> list[Edit]:
    """An array goes on, and its failed tasks run again. Those that are done do so only if all are."""
    edits = {}
    for name in names:
        programs = find_programs(doc, [name])
        done = {each.name for each in programs if name in doc.arrays and _is_done(doc, each)}
        for each in programs:
            is_spared = each.name in done and len(done) < len(programs)
            edits[each.name] = _change(doc, each, replace(each, stopped=False)) if is_spared else start(doc, each.name)
    return list(edits.values())


def _is_done(doc: Document, task: Program) -> bool:
    instance = doc.replicas_of(task.name).get(0)
    return bool(instance and instance.finished(task) and instance.result and instance.result.state == "done")


def restart(doc: Document, name: str) -> Edit:
    """As for a changed command: the leader takes the replicas in turn, and a job that has finished runs again."""
    program = find_program(doc, name)
    if program.stopped:
        raise MeshError(f"{name} is stopped; `meshctl start {name}` starts it")
    return _change(doc, program, replace(program, generation=program.generation + 1))


def remove(doc: Document, name: str) -> Edit:
    """Its record stays for as long as its state, and must not shut older members out meanwhile."""
    program = find_program(doc, name)
    return _change(doc, program, replace(program, removed=True, spec=without_needs(program.spec)))


def sweep(doc: Document, user: str | None) -> list[Edit]:
    """With roles: deletes removed programs that the leader has done with. A user sweeps only their own."""
    known = {*doc.all_ids(ProgramHistory), *map(program_of, doc.all_ids(Instance))}
    removed = (each for each in doc.programs.values() if each.removed and each.name not in known)
    return [
        Edit(doc).delete(each.key).drop(Env.key_of(each.name)).expect(ProgramHistory.key_of(each.name))
        for each in removed
        if user in (None, prefix_of(each.name))
    ]


def move(doc: Document, reference: str, target: str, id: str) -> Edit:
    """Naming the present holder withdraws a request that is still waiting."""
    instance = find_instance(doc, reference)
    find_member(doc, target)
    if instance.holder == target and instance.ident not in doc.move_of:
        return withdraw(doc, instance.ident, id, f"an operator asked for it to stay on {target}")
    if obstacle := _why_not_to(doc, instance, target):
        raise MeshError(f"{reference} cannot move to {target}: {obstacle}")
    edit = withdraw(doc, instance.ident, f"{id}-earlier", "a later request took its place")
    return edit.put(Request(instance.ident, id, target))


def withdraw(doc: Document, instance: str, id: str, why: str) -> Edit:
    """Takes back the instance's request, if its move has not begun."""
    edit = Edit(doc)
    if request := doc.requests.get(instance):
        text = f"the move of {instance} to {request.target} is withdrawn: {why}"
        edit.delete(request.key).leave_note(id, "move_failed", text, doc.instances[instance].program, move=request.id)
    return edit


def _why_not_to(doc: Document, instance: Instance, target: str) -> str | None:
    anchor = doc.programs[anchor_of(doc, instance.program)]
    if immovable := why_immovable(doc, unit_of(doc, anchor.name)):
        return immovable
    if anchor.spec.lockstep:
        return f"a rank never moves singly; `pin` or `drain` leads to a proposal for `group reform {anchor.name}`"
    if anchor.spec.replicas == "all":
        return "it runs on every member"
    if anchor.spec.pin and target not in anchor.spec.pin:
        return f"{anchor.name} is pinned to {', '.join(anchor.spec.pin)}"
    return None


def pin(doc: Document, name: str, members: Sequence[str]) -> Edit:
    """No members unpins."""
    program = find_program(doc, name)
    names = tuple(dict.fromkeys(find_member(doc, member).name for member in members))
    if names and (anchor := anchor_of(doc, name)) != name:
        raise MeshError(f"{name} goes wherever {anchor} goes: pin {anchor} instead")
    check_pin(spec := replace(program.spec, pin=names))
    return _change(doc, program, with_spec(doc, program, spec))


def with_spec(doc: Document, program: Program, spec: Spec) -> Program:
    """With roles, a member takes state only from one that may hold it, so the earlier bounds are kept."""
    former, bounds = program.former_bounds, Bounds.of(program.spec)
    if doc.has_roles and bounds != Bounds.of(spec):
        former = tuple(dict.fromkeys((bounds, *former)))[:MAX_FORMER_BOUNDS]
    return replace(program, spec=spec, former_bounds=former)


def cordon(doc: Document, member: str) -> Edit:
    return _mark(doc, member, cordoned=True)


def uncordon(doc: Document, member: str) -> Edit:
    """It also gives jobs again to a member on which they kept failing."""
    edit = _mark(doc, member, cordoned=False, draining=False)
    return edit.delete(Failing.key_of(member)) if member in doc.failing else edit


def drain(doc: Document, member: str) -> Edit:
    return _mark(doc, member, cordoned=True, draining=True)


def left_to_drain(doc: Document, member: str) -> dict[str, str]:
    """The instances that a drain still waits for, each with what blocks it. Empty once the last has exited."""
    left = {}
    for id, instance in doc.held_by(member).items():
        program = doc.programs.get(instance.program)
        if instance.active or (program and program.declares(instance.index) and program.spec.replicas != "all"):
            left[id] = doc.why(anchor_of(doc, instance.program)) if doc.is_up(member) else f"{member} is down"
    for each in doc.moves.values():
        if member in (each.source, each.target):
            left |= dict.fromkeys(each.instances, f"it is moving to {each.target} ({each.phase})")
    return dict(sorted(left.items()))


def owner_busy(doc: Document, member: str, id: str, for_s: float | None = None) -> Edit:
    return _mark(doc, member, claim=OwnerClaim(id, for_s))


def owner_auto(doc: Document, member: str) -> Edit:
    return _mark(doc, member, claim=None)


def _mark(doc: Document, member: str, **fields: object) -> Edit:
    marks = doc.marks_of(find_member(doc, member).name)
    return _change(doc, marks, replace(marks, **fields))


def _change(doc: Document, old: Record, new: Record) -> Edit:
    return Edit(doc).expect(old.key) if new == old else Edit(doc).put(new)
