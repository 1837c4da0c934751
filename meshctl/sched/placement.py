"""Giving a first holder to instances that have none."""

from collections import defaultdict
from itertools import count

import numpy as np
from msgspec.structs import replace

from meshctl.model.programs import Instance, Reservation, instance_id
from meshctl.sched.choice import choose
from meshctl.sched.filter import SHORTAGES, Rejection, rejections, summary
from meshctl.sched.parcel import Parcel, parcel_of
from meshctl.sched.queue import Queue
from meshctl.sched.starting import describe
from meshctl.sched.tick import Explanation, Tick, member_keys

_Indices = dict[str, dict[str, int]]  # by program, then member


class Placer:
    """Lives for one tick, during which room only shrinks: what did not fit once need not be tried again."""

    def __init__(self, tick: Tick, queue: Queue) -> None:
        self.tick, self.doc, self.world, self._queue = tick, tick.doc, tick.world, queue
        self._misfits: dict[object, str] = {}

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
        doc, unit = self.doc, self.world.unit(anchor)
        homeless = tuple(name for name in unit if not _holder(self.tick, name, index))
        if not homeless:
            return True
        parcel = parcel_of(doc, anchor, homeless, index)
        if self._has_unknown_state(parcel):
            return True
        if placed := [name for name in (anchor, *unit) if name not in homeless]:
            self._join(parcel, doc.replicas_of(placed[0])[index])
            return True
        alike = None if self.world.may_conflict(parcel) else (*parcel[3:], self.world.queues(anchor))
        if alike not in self._misfits:
            choice = choose(self.world, parcel, self.tick.now, first=True)
            if choice.member:
                self._put(parcel, choice.member, f"it scores best there ({choice.score:.2f})")
                return True
            self._misfits[alike] = choice.why_not(self.world)
        self._unplaced(parcel, self._misfits[alike])
        self._misfits.pop(None, None)
        self._queue.keep_room(parcel, 1)
        return any(other > index for other in doc.replicas_of(anchor))

    def _join(self, parcel: Parcel, placed: Instance) -> None:
        fleet, home = self.world.fleet, placed.holder or ""
        if placed.ident in self.doc.move_of or home not in fleet.slot:
            self._unplaced(parcel, f"it waits for {placed.program} to arrive")
        elif code := rejections(self.world, parcel._replace(pin=()), None)[fleet.slot[home]]:
            self._unplaced(parcel, f"{placed.program} is on {home}: {Rejection(code).text}")
        else:
            self._put(parcel, home, f"it is colocated with {placed.program}")

    def _place_everywhere(self, anchor: str) -> None:
        """By member and not by index: programs that were colocated later may have numbered the members differently."""
        fleet, unit = self.world.fleet, self.world.unit(anchor)
        indices = {name: {e.holder: e.index for e in self.doc.replicas_of(name).values() if e.holder} for name in unit}
        lacking: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        for slot, member in enumerate(fleet.names):
            lacking[tuple(name for name in unit if member not in indices[name])].append(slot)
        lacking.pop((), None)
        for homeless, slots in sorted(lacking.items()):
            self._fill(anchor, homeless, slots, indices)
        if not fleet.names:
            self._unplaced(parcel_of(self.doc, anchor, unit, 0), "the mesh has no members")

    def _fill(self, anchor: str, homeless: tuple[str, ...], slots: list[int], indices: _Indices) -> None:
        fleet, unit = self.world.fleet, self.world.unit(anchor)
        free = (index for index in count() if not any(_holder(self.tick, name, index) for name in unit))
        parcel = parcel_of(self.doc, anchor, homeless, fresh := next(free))
        found = np.zeros(len(fleet.names), dtype=np.int8)
        found[slots] = rejections(self.world, parcel, None)[slots]
        open_members = [fleet.names[slot] for slot in slots if not found[slot]]
        for member in open_members:
            mates = (indices[name][member] for name in unit if name not in homeless)
            index = next((i for i in mates if not any(_holder(self.tick, name, i) for name in homeless)), fresh)
            if not self._has_unknown_state(parcel._replace(index=index)):
                self._put(parcel._replace(index=index), member, "it runs on every member")
            fresh = next(free) if index == fresh else fresh
        if homeless == unit and (open_members or any(indices.values())):
            found *= np.isin(found, _PASSING)
        if found.any():
            self._unplaced(parcel._replace(index=fresh), summary(fleet, found))

    def _has_unknown_state(self, parcel: Parcel) -> bool:
        if why := why_unknown_state(self.tick, parcel.programs, parcel.index):
            self._unplaced(parcel, why)
        return why is not None

    def _unplaced(self, parcel: Parcel, why: str) -> None:
        def text() -> str:
            return f"{describe(self.tick, parcel.programs, parcel.index)} has no place: {why}"

        cause = "".join(character for character in why if not character.isdigit())
        for name in parcel.programs:
            self.tick.blocked(name, Explanation("unplaced", cause, text))

    def _put(self, parcel: Parcel, member: str, why: str) -> None:
        edit = self.tick.edit(*newly_placed(self.tick, parcel, member)).expect(*member_keys(member))
        text = f"{describe(self.tick, parcel.programs, parcel.index)} is placed on {member}: {why}"
        self.tick.happened(edit, "placed", text, parcel.programs, member)
        self.tick.commit(edit)


# Where a program for every member belongs, but cannot go for now.
_PASSING = [Rejection.BUSY, Rejection.SILENT, Rejection.APART, Rejection.KEPT, *SHORTAGES]


def why_unknown_state(tick: Tick, programs: tuple[str, ...], index: int) -> str | None:
    """State that the document does not know may be the only copy, so its program does not just start empty."""
    for name in programs:
        id = instance_id(name, index)
        if id not in tick.doc.instances and (member := min(tick.world.copies.get(id, ()), default=None)):
            ways = f"`meshctl recover {id} --from {member}` adopts it, and `--empty` starts without it"
            return f"{member} has state for {name} that this mesh has no record of; {ways}"
    return None


def newly_placed(tick: Tick, parcel: Parcel, member: str) -> list[Instance]:
    doc, instances = tick.doc, []
    for name in parcel.programs:
        program = doc.programs[name]
        old = doc.instances.get(instance_id(name, parcel.index))
        old = old or Instance(name, parcel.index, program.lineage, epoch=doc.tally.epoch_floor)
        reservation = Reservation.of(program.spec) if old.wanted(program) else None
        new = old.handed_to(member, old.epoch + 1)
        instances.append(replace(new, reservation=reservation, generation=program.generation, last_use=None))
    # Stopped ones too, as in the filter, so that the plan is the one that passed it.
    wanted = {each.ident: Reservation.of(doc.programs[each.program].spec) for each in instances}
    if allocations := tick.world.allot_after_filter(member, wanted):
        return [replace(e, allocation=allocations.get(e.ident)) if e.reservation else e for e in instances]
    return instances


def _holder(tick: Tick, program: str, index: int) -> str | None:
    instance = tick.doc.replicas_of(program).get(index)
    return instance.holder if instance else None
