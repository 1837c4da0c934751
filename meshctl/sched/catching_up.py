"""Bringing a store that was restored from a backup in line with the disks.

    a member opens the catch-up -> every member joins again, and lists its copies -> each instance goes to its newest
    copy -> older processes are gone -> the leader ends the moves that it knew, and closes the catch-up

While it is open nothing is placed, started, moved or deleted, and what runs goes on running.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.members import Member
from meshctl.model.moves import Move
from meshctl.model.names import some_of
from meshctl.model.policy import Policy
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program, Reservation, program_of
from meshctl.model.quantities import format_duration
from meshctl.sched.groups.rounds import withdraw_calls
from meshctl.sched.moves.start import describe
from meshctl.sched.tick import Tick

_RESTORED = "the store was restored from a backup"


def patience_s(policy: Policy) -> float:
    """For members that are not heard. Their agents may have been stopped for the restore."""
    return 4 * (policy.lease + policy.replace_after)


class CatchingUp:
    def __init__(self) -> None:
        self._opened = (0, 0.0)  # the revision of the catch-up, and when this leader first saw it

    def update(self, tick: Tick) -> None:
        doc = tick.doc
        if (revision := doc.revision_of(doc.catch_up.key)) != self._opened[0]:
            self._opened = (revision, tick.now)
        waited_s, disks = tick.now - self._opened[1], _Disks(doc)
        if waited_s < patience_s(tick.policy) and (disks.awaited or disks.lack_a_copy()):
            whom = some_of(disks.awaited) if disks.awaited else "the newest copies"
            wait = f"nothing starts or moves while the mesh waits for {whom}"
            tick.warnings.add(f"{_RESTORED}; {wait}, for up to {format_duration(patience_s(tick.policy))}")
            return
        for instance in disks.instances():
            tick.attempt(_follow_disks, tick, disks, instance)
        if waited_s >= 2 * patience_s(tick.policy) or not any(disks.second_writers()):
            _close(tick, disks)


class _Disks:
    """What the members that have joined since the catch-up was opened say that they have."""

    def __init__(self, doc: Document) -> None:
        self._doc, opened = doc, doc.revision_of(doc.catch_up.key)
        joined = (name for name in doc.reports if doc.revision_of(Member.key_of(name)) >= opened)
        self.heard = {name for name in joined if not doc.reports[name].partial}
        self.absent = sorted(set(doc.all_ids(Member)) - self.heard)
        self.awaited = [name for name in self.absent if doc.is_up(name) or name not in doc.catch_up.absent]

    def instances(self) -> Iterator[Instance]:
        """With those that were first placed after the backup."""
        doc = self._doc
        for id in sorted(doc.instances.keys() | doc.ids_with_copies()):
            if program := doc.programs.get(program_of(id)):
                index = int(id.rpartition(":")[2])
                yield doc.instances.get(id) or Instance(program.name, index, program.lineage)

    def newest(self, instance: Instance) -> tuple[str, Copy] | None:
        """The copy of the instance's own epoch on its holder, or a later one."""
        listed = [
            (member, copy)
            for member, copies in self._doc.copies_of(instance.ident).items()
            if member in self.heard
            for copy in copies
            if copy.lineage == instance.lineage and not self._doc.is_erased(copy)
        ]
        # A source that has seen a later epoch vouches for the claim that the store has lost.
        claimed = {instance.arrived_by, *(copy.seal for _, copy in listed if copy.superseded)} - {None}
        found = [
            (member, copy)
            for member, copy in listed
            if copy.slot == CURRENT or (copy.slot == INCOMING and copy.move in claimed)
            if copy.epoch > instance.epoch or (member, copy.epoch) == (instance.holder, instance.epoch)
        ]
        return max(found, key=lambda pair: pair[1].epoch, default=None)

    def may_be_claimed(self, move_id: str) -> bool:
        """By a member that was not heard."""
        move = self._doc.moves.get(move_id)
        return bool(self.absent) and not (move and move.target in self.heard)

    def lack_a_copy(self) -> bool:
        """The member that has it may be one that first joined after the backup, and so is not waited for by name."""
        in_use = (each for each in self._doc.instances.values() if each.in_use and each.holder in self.heard)
        newest = (self.newest(each) for each in in_use if each.has_state and not each.missing)
        return any(found is None or found[1].superseded for found in newest)

    def running(self, member: str | None, instance: Instance) -> Process | None:
        process = self._doc.reports[member].processes.get(instance.ident) if member in self.heard else None
        return process if process and not process.over and process.lineage == instance.lineage else None

    def second_writers(self) -> Iterator[Process]:
        doc = self._doc
        for member in filter(doc.is_up, self.heard):
            for id in doc.reports[member].processes.keys() & doc.instances.keys():
                instance, program = doc.instances[id], doc.programs.get(program_of(id))
                process = self.running(member, instance)
                if process and process.epoch < instance.epoch and program and program.spec.exclusive:
                    yield process


def _follow_disks(tick: Tick, disks: _Disks, old: Instance) -> None:
    if (newest := disks.newest(old)) is None:
        return
    (member, copy), program = newest, tick.doc.programs[old.program]
    is_later = copy.epoch > old.epoch
    arrived_by = copy.move if copy.slot == INCOMING else None
    new = replace(old.handed_to(member, copy.epoch), has_state=True, arrived_by=arrived_by) if is_later else old
    new = replace(new, missing=True) if copy.superseded else new
    if (process := disks.running(member, old)) and process.epoch == copy.epoch:
        new = _as_running(program, new)
    if new == old:
        return
    edit = tick.edit(new)
    if is_later:
        if move := tick.doc.move_of.get(old.ident):
            _end_move(tick, edit, move)
        was = f"epoch {old.epoch} on {old.holder}" if old.holder else "no place for it"
        text = f"{old.ident} goes on from its newest copy, of epoch {copy.epoch} on {member}; the store had {was}"
        tick.happened(edit, "recovered", text, (old.program,), member)
    tick.stage(edit)


def _as_running(program: Program, instance: Instance) -> Instance:
    """So that it is not stopped for want of a booking, nor replaced as one that cannot be running."""
    booked = Reservation.of(program.spec) if instance.wanted(program) else None
    return replace(instance, has_state=True, active=True, synced=(), reservation=instance.reservation or booked)


def _end_move(tick: Tick, edit: Edit, move: Move) -> None:
    text = f"the move of {describe(tick, move.programs, move.index)} to {move.target} is given up: {_RESTORED}"
    edit.end_move(move).note("move_failed", text, tick.view.lead_of(move.programs), move.target, move.id)


def _close(tick: Tick, disks: _Disks) -> None:
    doc = tick.doc
    newest = [found[1] for each in doc.instances.values() if (found := disks.newest(each))]
    in_doubt = sorted({copy.seal for copy in newest if copy.seal and disks.may_be_claimed(copy.seal)})
    _drop_old_plans(tick)
    for name in sorted(doc.groups.keys() & doc.programs.keys()):
        _halt_later_round(tick, disks, name)
    floor = max([doc.catch_up.floor, doc.budget.epoch_floor, *(each.fencing_token for each in doc.instances.values())])
    text = f"{doc.catch_up.noticed_by} found that {_RESTORED}, and the mesh has caught up with the disks"
    if disks.absent:
        text += f" of all but {some_of(disks.absent)}"
    text += f"; changes to programs and the policy since then are undone, and new epochs lie above {floor}"
    edit = tick.edit().put(
        replace(doc.catch_up, open=False, floor=floor, absent=tuple(disks.absent), in_doubt=tuple(in_doubt))
    )
    # The marks on the disks name moves, so no number may serve a second one.
    edit.overwrite(replace(doc.budget, moves=max(doc.budget.moves, floor)))
    tick.stage(edit.note("recovered", text, member=doc.catch_up.noticed_by))


def _drop_old_plans(tick: Tick) -> None:
    """Any of them may have been carried out, or called off, since the backup."""
    doc = tick.doc
    for _, move in sorted(doc.moves.items()):
        _end_move(tick, edit := tick.edit(), move)
        tick.stage(edit)
    for id, request in sorted(doc.requests.items()):
        text = f"the request to move {id} to {request.target} is given up: {_RESTORED}"
        tick.stage(
            tick.edit().delete(request.key).note("move_failed", text, program_of(id), request.target, request.id)
        )
    for _, instance in sorted(doc.instances.items()):
        if instance.retired_at is not None:
            tick.stage(tick.edit(replace(instance, retired_at=None)))


def _halt_later_round(tick: Tick, disks: _Disks, name: str) -> None:
    group, ranks = tick.doc.groups[name], tick.doc.replicas_of(name).values()
    rounds = [process.round for each in ranks if (process := disks.running(each.holder, each))]
    if (latest := max(rounds, default=0)) > group.round:
        tick.stage(withdraw_calls(tick, name).put(replace(group, phase="halting", round=latest, fault=None)))
