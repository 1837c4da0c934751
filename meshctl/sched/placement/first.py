"""Giving a first holder to instances that have none."""

from collections import defaultdict
from itertools import count

import numpy as np
from msgspec.structs import replace

from meshctl.model.programs import Instance, Reservation, instance_id
from meshctl.sched.moves.start import describe
from meshctl.sched.placement.making_room import RoomMaker
from meshctl.sched.placement.queue import Queue
from meshctl.sched.score.best_member import choose
from meshctl.sched.score.filter import SHORTAGES, Rejection, Rejections, rejections, summary
from meshctl.sched.tick import Explanation, Tick, member_keys
from meshctl.sched.view.unit_replica import UnitReplica, replica_of

_Indices = dict[str, dict[str, int]]  # by program, then member


class Placer:
    """Lives for one tick, during which room only shrinks: what did not fit once need not be tried again."""

    def __init__(self, tick: Tick, queue: Queue, room: RoomMaker) -> None:
        self.tick, self.doc, self.view, self._queue, self._room = tick, tick.doc, tick.view, queue, room
        self._misfits: dict[object, tuple[str, Rejections]] = {}

    def place_unit(self, anchor: str) -> None:
        program = self.doc.programs[anchor]
        if program.removed:
            return
        if program.spec.replicas == "all":
            self._place_everywhere(anchor)
            return
        for index in range(program.spec.replicas):
            if program.spec.lockstep and not _holder(self.tick, anchor, index):
                continue  # a rank is placed with its group
            if not self._place(anchor, index):
                break

    def _place(self, anchor: str, index: int) -> bool:
        """False when the replicas after this one have no chance either."""
        doc, unit = self.doc, self.view.unit(anchor)
        homeless = tuple(name for name in unit if not _holder(self.tick, name, index))
        if not homeless:
            return True
        replica = replica_of(doc, anchor, homeless, index)
        if self._has_unknown_state(replica):
            return True
        if placed := [name for name in (anchor, *unit) if name not in homeless]:
            self._join(replica, doc.replicas_of(placed[0])[index])
            return True
        alike = None if self.view.may_conflict(replica) else (replica.shape, self.view.queues(anchor))
        if alike not in self._misfits:
            choice = choose(self.view, replica, self.tick.now, first=True)
            if choice.member:
                self._put(replica, choice.member, f"it scores best there ({choice.score:.2f})")
                return True
            self._misfits[alike] = choice.why_not(self.view), choice.rejections
        if self._queue.keep_room(replica, 1):
            self.view.unsettled.add(anchor)
        why, found = self._misfits[alike]
        self._unplaced(replica, why, None if anchor in self._queue.preempting else found)
        self._misfits.pop(None, None)
        return any(other > index for other in doc.replicas_of(anchor))

    def _join(self, replica: UnitReplica, placed: Instance) -> None:
        table, home = self.view.table, placed.holder or ""
        if placed.ident in self.doc.move_of or home not in table.slot:
            self._unplaced(replica, f"it waits for {placed.program} to arrive")
        elif code := (found := rejections(self.view, there := replica._replace(pin=(home,)), None))[table.slot[home]]:
            self._unplaced(there, f"{placed.program} is on {home}: {Rejection(code).text}", found)
        else:
            self._put(replica, home, f"it is colocated with {placed.program}")

    def _place_everywhere(self, anchor: str) -> None:
        """By member and not by index: programs that were colocated later may have numbered the members differently."""
        table, unit = self.view.table, self.view.unit(anchor)
        if self.doc.unreadable and any(map(self.doc.has_unreadable_instance, unit)):
            text = f"{anchor} is placed on no further member while the record of one of its instances cannot be read"
            self.tick.blocked(anchor, Explanation("unplaced", "unreadable", text.__str__))
            return
        indices = {name: {e.holder: e.index for e in self.doc.replicas_of(name).values() if e.holder} for name in unit}
        lacking: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        for slot, member in enumerate(table.names):
            lacking[tuple(name for name in unit if member not in indices[name])].append(slot)
        lacking.pop((), None)
        for homeless, slots in sorted(lacking.items()):
            self._fill(anchor, homeless, slots, indices)
        if not table.names:
            self._unplaced(replica_of(self.doc, anchor, unit, 0), "the mesh has no members")

    def _fill(self, anchor: str, homeless: tuple[str, ...], slots: list[int], indices: _Indices) -> None:
        table, unit = self.view.table, self.view.unit(anchor)
        free = (index for index in count() if not any(_holder(self.tick, name, index) for name in unit))
        replica = replica_of(self.doc, anchor, homeless, fresh := next(free))
        found = np.zeros(len(table.names), dtype=np.int8)
        found[slots] = rejections(self.view, replica, None)[slots]
        open_members = [table.names[slot] for slot in slots if not found[slot]]
        for member in open_members:
            mates = (indices[name][member] for name in unit if name not in homeless)
            index = next((i for i in mates if not any(_holder(self.tick, name, i) for name in homeless)), fresh)
            if not self._has_unknown_state(replica._replace(index=index)):
                self._put(replica._replace(index=index), member, "it runs on every member")
            fresh = next(free) if index == fresh else fresh
        if homeless == unit and (open_members or any(indices.values())):
            found *= np.isin(found, _PASSING)
        if found.any():
            self._unplaced(replica._replace(index=fresh), summary(table, found), found)

    def _has_unknown_state(self, replica: UnitReplica) -> bool:
        if why := why_unknown_state(self.tick, replica.programs, replica.index):
            self._unplaced(replica, why)
            self.view.unsettled.add(replica.anchor)  # no change in a report wakes one that is stuck
        return why is not None

    def _unplaced(self, replica: UnitReplica, why: str, found: Rejections | None = None) -> None:
        def text() -> str:
            return f"{describe(self.tick, replica.programs, replica.index)} has no place: {why}"

        cause = "".join(character for character in why if not character.isdigit())
        self._room.wait(replica, found, replica.programs, Explanation("unplaced", cause, text))

    def _put(self, replica: UnitReplica, member: str, why: str) -> None:
        edit = self.tick.edit(*newly_placed(self.tick, replica, member)).expect(*member_keys(member))
        text = f"{describe(self.tick, replica.programs, replica.index)} is placed on {member}: {why}"
        self.tick.happened(edit, "placed", text, replica.programs, member)
        self.tick.stage(edit)


# Where a program for every member belongs, but cannot go for now.
_PASSING = [Rejection.BUSY, Rejection.SILENT, Rejection.APART, Rejection.KEPT, *SHORTAGES]
_PASSING += [Rejection.FULL, Rejection.READ_ONLY, Rejection.FAILING]


def why_unknown_state(tick: Tick, programs: tuple[str, ...], index: int) -> str | None:
    """State that the document does not know may be the only copy, so its program does not just start empty."""
    for name in programs:
        id = instance_id(name, index)
        by_member = {} if id in tick.doc.instances else tick.doc.copies_of(id)
        holders = (member for member, copies in by_member.items() if not all(map(tick.doc.is_erased, copies)))
        if member := min(holders, default=None):
            ways = f"`meshctl recover {id} --from {member}` adopts it, and `--empty` starts without it"
            return f"{member} has state for {name} that this mesh has no record of; {ways}"
        if id not in tick.doc.instances and (listing := tick.doc.still_listing()):
            return f"{listing[0]} has yet to list the state that it has"
    return None


def newly_placed(tick: Tick, replica: UnitReplica, member: str) -> list[Instance]:
    doc, instances = tick.doc, []
    for name in replica.programs:
        program = doc.programs[name]
        old = doc.instances.get(instance_id(name, replica.index))
        old = old or Instance(name, replica.index, program.lineage, epoch=doc.budget.epoch_floor)
        reservation = Reservation.of(program.spec) if old.wanted(program) else None
        new = old.handed_to(member, doc.next_epoch(old))
        instances.append(replace(new, reservation=reservation, generation=program.generation, last_use=None))
    # Stopped ones too, as in the filter, so that the plan is the one that passed it.
    wanted = {each.ident: Reservation.of(doc.programs[each.program].spec) for each in instances}
    if allocations := tick.view.allot_after_filter(member, wanted):
        return [replace(e, allocation=allocations.get(e.ident)) if e.reservation else e for e in instances]
    return instances


def _holder(tick: Tick, program: str, index: int) -> str | None:
    instance = tick.doc.replicas_of(program).get(index)
    return instance.holder if instance else None
