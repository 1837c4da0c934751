"""Starting an instance on other state than its last, by an operator's word: `recover`, `member forget`, `member accept`
and `state put`.

Where the old holder is down, they also rest on that word that it is off.
"""

from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.copies import INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError
from meshctl.model.groups import RoundTrips
from meshctl.model.members import Alive, Leftover, Load, Marks, Member, Release, Report, Site, Standing
from meshctl.model.moves import Move
from meshctl.model.programs import Instance, Origin, Program, Recall, instance_id
from meshctl.model.standbys import Standby
from meshctl.sched.batches import batches
from meshctl.sched.commands.operators import find_index, find_member
from meshctl.sched.members.sites import known_site
from meshctl.sched.placement.survivors import describe_copy, newest_survivor
from meshctl.sched.standbys.keeping import unheard_standby

_CATCHING_UP = "the store was restored from a backup, and the mesh has yet to hear what the disks hold: try again"


class Recovery(NamedTuple):
    edits: list[Edit]
    losses: list[str]  # what the operator is asked to accept


def recover(
    doc: Document,
    reference: str,
    id: str,
    source: str | None = None,
    *,
    empty: bool = False,
    epoch: int | None = None,
    wall: float | None = None,
) -> Recovery:
    """With `wall`, the time of day, it tells how old the copy is."""
    program, index = find_index(doc, reference)
    instance = doc.instances.get(instance_id(program.name, index))
    is_held = instance and doc.is_up(instance.holder)
    if instance and is_held and not instance.missing and source is None:
        ways = "`--from MEMBER` goes back to an earlier copy"
        raise MeshError(f"{reference} is not lost: {instance.holder} is up and holds it; {ways}")
    # A report of missing state may land late, when the state is back and in use; only the exit is proof.
    if instance and is_held and instance.missing and instance.active:
        raise MeshError(f"{reference} may still be running: {instance.holder} has yet to confirm its exit")
    _refuse_while_unknown(doc)
    instance = instance or Instance(program.name, index, program.lineage, epoch=doc.budget.epoch_floor)
    copies = _copies(doc, instance.ident)
    survivor: tuple[str, Copy] | None
    if source is not None:
        survivor = source, _on_member(doc, instance, source, copies.get(source, []), epoch)
        if is_held and not instance.missing:
            return _go_back(doc, program, instance, survivor, id, wall)
    else:
        survivor = None if empty else _newest(doc, instance, copies)
    if survivor is None and not empty and (others := [m for m in copies if doc.is_up(m) and m != instance.holder]):
        choice = f"`--from {others[0]}` adopts it, and `--empty` starts without it"
        raise MeshError(f"{others[0]} has a copy of {reference} that is not known to be whole or its own: {choice}")
    edit, loss = _restart(doc, program, instance, survivor, id, wall)
    return Recovery([edit], [loss])


def _newest(doc: Document, instance: Instance, copies: dict[str, list[Copy]]) -> tuple[str, Copy] | None:
    if unheard := unheard_standby(doc, instance):
        raise MeshError(f"{unheard} has yet to say how new its standby copy of {instance.ident} is: try again")
    return newest_survivor(doc, instance, copies)


def _refuse_while_unknown(doc: Document) -> None:
    if doc.is_catching_up:
        raise MeshError(_CATCHING_UP)
    if listing := doc.still_listing():
        raise MeshError(f"{listing[0]} has just joined, and may have a copy that it has yet to list: try again")


def _go_back(
    doc: Document, program: Program, instance: Instance, survivor: tuple[str, Copy], id: str, wall: float | None
) -> Recovery:
    """The holder is up. If the instance runs, it is recalled, and the leader does the rest."""
    member, copy = survivor
    if move := doc.move_of.get(instance.ident):
        raise MeshError(f"{instance.ident} is moving to {move.target}: try again when it has arrived")
    if program.spec.replicas == "all" and member != instance.holder:
        raise MeshError(f"{instance.ident} belongs to {instance.holder}, and can go back only to a copy there")
    edit, loss = _restart(doc, program, instance, survivor, id, wall)
    if instance.active:
        edit = Edit(doc).put(replace(instance, recall=Recall(member, Origin.of(copy))))
    return Recovery([edit.expect(program.key)], [loss])


def accept(doc: Document, member: str, id: str) -> Recovery:
    """Lets the next copy of the member's data directory that asks join in its place."""
    known = find_member(doc, member)
    if doc.is_up(member):
        raise MeshError(f"{member} is up, in {known.data_dir} at {known.address}: stop that agent first")
    given_up = replace(known_site(doc, member) or Site(member), given_up=True)
    held = sorted(id for id, each in doc.held_by(member).items() if each.has_state)
    losses = [f"{each} goes on from the copy; what it has written since it was made is left behind" for each in held]
    edit = Edit(doc).put(given_up).expect(known.key, Alive.key_of(member))
    text = f"by an operator's word, {member} may go on from a copy of its data directory, with the state that is there"
    return Recovery([edit.leave_note(id, "recovered", text, member=member)], losses)


def forget(doc: Document, member: str, id: str, wall: float | None = None) -> Recovery:
    """The last edit removes the member, so an interrupted one can be repeated."""
    find_member(doc, member)
    if doc.is_up(member):
        raise MeshError(f"{member} is up: drain it and stop its agent first")
    if doc.is_catching_up:
        raise MeshError(_CATCHING_UP)
    recovery = Recovery([], [])
    for number, (_, instance) in enumerate(sorted(doc.held_by(member).items())):
        if program := doc.programs.get(instance.program):
            copies = {} if program.spec.replicas == "all" else _copies(doc, instance.ident)
            edit, loss = _restart(doc, program, instance, _newest(doc, instance, copies), f"{id}-{number}", wall)
            recovery.edits.append(edit)
            recovery.losses.append(loss)
    if doc.has_roles:  # otherwise the leader does it
        listings: list[Leftover | Standby] = [*doc.leftovers.values(), *doc.table(Standby).values()]
        keys = [each.key for each in listings if each.member == member]
        recovery.edits.extend(batches(Edit(doc).drop(key).expect(Alive.key_of(member)) for key in keys))
    edit = Edit(doc).delete(Member.key_of(member)).expect(Alive.key_of(member))
    edit.drop(*(kind.key_of(member) for kind in (Release, Site, Marks, Standing, Load, Report, RoundTrips)))
    recovery.edits.append(edit.leave_note(id, "removed", f"an operator removed {member} from the mesh", member=member))
    return recovery


def why_not_put(doc: Document, instance: Instance) -> str | None:
    """Why an operator's files cannot become the instance's state now."""
    program = doc.programs.get(instance.program)
    if program is None or not program.stopped:
        return f"{instance.program} is not stopped: `meshctl stop {instance.program}` first, or `apply --stopped`"
    if doc.is_catching_up:
        return _CATCHING_UP
    if instance.active:
        return f"{instance.ident} is still stopping"
    if unreadable := doc.unreadable_ids(Move):
        return f"{instance.ident} may be moving, as the record of the move {unreadable[0]} cannot be read"
    return f"{instance.ident} is moving" if instance.ident in doc.move_of else None


def put_state(doc: Document, instance: Instance, lineage: str) -> Edit:
    """Begins a new epoch on the copy that its holder has received. The old state is set aside."""
    new = instance.handed_to(instance.holder, doc.next_epoch(instance), origin=Origin(lineage, 0))
    text = f"an operator put state into {instance.ident}"
    edit = Edit(doc).put(new).expect(Program.key_of(instance.program))
    return edit.leave_note(lineage, "recovered", text, instance.program, instance.holder)


def _copies(doc: Document, id: str) -> dict[str, list[Copy]]:
    found = {
        member: [copy for copy in copies if copy.intact and copy.slot != INCOMING and not doc.is_erased(copy)]
        for member, copies in doc.copies_of(id).items()
    }
    return {member: copies for member, copies in found.items() if copies}


def _on_member(doc: Document, instance: Instance, member: str, copies: list[Copy], epoch: int | None) -> Copy:
    find_member(doc, member)
    if not doc.is_up(member):
        raise MeshError(f"{member} is down")
    is_in_use = member == instance.holder and not instance.missing
    if not (
        copies := [c for c in copies if not is_in_use or (c.lineage, c.epoch) != (instance.lineage, instance.epoch)]
    ):
        raise MeshError(f"{member} has no {'earlier ' * is_in_use}copy of {instance.ident}")
    if not (asked := [copy for copy in copies if epoch in (None, copy.epoch)]):
        epochs = ", ".join(map(str, sorted({copy.epoch for copy in copies})))
        raise MeshError(
            f"{member} has no copy of {instance.ident} from epoch {epoch} to go back to, only from {epochs}"
        )
    return max(asked, key=lambda copy: (copy.lineage == instance.lineage, copy.rank))


def _restart(
    doc: Document, program: Program, instance: Instance, survivor: tuple[str, Copy] | None, id: str, wall: float | None
) -> tuple[Edit, str]:
    # The document may be older than the disks, and an epoch is a fencing token.
    seen = [copy.epoch for copies in doc.copies_of(instance.ident).values() for copy in copies]
    epoch = max([doc.next_epoch(instance) - 1, *seen])
    if survivor:
        member, copy = survivor
        new = instance.restarted_on(member, epoch + 1, Origin.of(copy))
        text = f"{instance.ident} starts on {describe_copy(copy, wall, member)}"
    else:
        new, text = instance.restarted_on(None, epoch), f"{instance.ident} starts on empty state"
    if instance.holder:
        text += f"; what it has written on {instance.holder} (epoch {instance.epoch}) is left behind"
    edit = Edit(doc).put(new).expect(program.key)
    if instance.finished(program) and program.declares(instance.index) and program.spec.replicas != "all":
        text += "; the job had ended, and runs again"
        if program.spec.lockstep:  # no rank runs without the others
            edit.put(replace(program, generation=program.generation + 1))
    for name in filter(None, (instance.holder, new.holder)):
        edit.expect(Member.key_of(name), Alive.key_of(name))
    if move := doc.move_of.get(instance.ident):
        verdict = f"the move of {instance.ident} to {move.target} failed: an operator recovered it"
        edit.end_move(move).leave_note(f"{id}-move", "move_failed", verdict, program.name, move.target, move.id)
    return edit.leave_note(id, "recovered", f"by an operator's word, {text}", program.name, instance.holder), text
