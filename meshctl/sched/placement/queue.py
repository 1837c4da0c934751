"""Keeping room for a job or a group that waits, so that a stream of smaller jobs cannot starve it.

The tick goes through the programs in turn. One that would fit once the jobs now running have ended keeps the members
that it waits for, and no job behind it starts there. Nothing is kept for one that would not fit even then.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce
from itertools import islice

import numpy as np

from meshctl.sched.hardware.allotting import lack_on
from meshctl.sched.placement.preempting import Way, make_way, ways_for
from meshctl.sched.score.filter import SHORTAGES, Rejection, conflicts, needs, rejections
from meshctl.sched.tick import Tick
from meshctl.sched.view.books import Amounts
from meshctl.sched.view.leader_view import Keep
from meshctl.sched.view.member_table import Floats, need_of
from meshctl.sched.view.unit_replica import UnitReplica
from meshctl.sched.view.units import why_immovable

# Those further back wait until they are among these.
MAX_WAITERS = 32


class Queue:
    """Lives for one tick."""

    def __init__(self, tick: Tick) -> None:
        self._tick, self._view = tick, tick.view
        self.preempting: set[str] = set()  # those for which jobs are being stopped
        self._waiters = 0
        self._hopeless: set[object] = set()
        tick.view.kept.clear()

    def keep(self, anchor: str, members: Iterable[str], *, firmly: bool = False) -> None:
        """`firmly` keeps services out too, for a wait that is short."""
        kept = Keep(self._view.turn(anchor), firmly)
        for member in members:
            self._view.kept.setdefault(member, kept)

    def keep_holders(self, anchor: str, holders: Iterable[str], short_of_room: Iterable[str]) -> None:
        """For one that starts again where its state is."""
        if self._view.queues(anchor) and all(member in self._jobs for member in short_of_room):
            self.keep(anchor, holders)

    def keep_room(self, replica: UnitReplica, count: int) -> bool:
        """Returns whether members are kept for it, which lasts for one tick."""
        view = self._view
        shape = replica.anchor if view.may_conflict(replica) else (replica.shape, count)
        if self._preempt_anywhere(replica, count, shape):
            return True
        if self._waiters == MAX_WAITERS or shape in self._hopeless or not view.queues(replica.anchor):
            return False
        if len(chosen := list(islice(self._hopeful(replica), count))) == count:
            self._waiters += 1
            self.keep(replica.anchor, chosen)
        else:
            self._hopeless.add(shape)
        return len(chosen) == count

    def will_have_room(self, replica: UnitReplica) -> bool:
        """On another member, once the jobs there and those ahead of it have ended."""
        return any(self._hopeful(replica, (Rejection.KEPT,)))

    def preempt_for(self, cramped: Mapping[str, UnitReplica]) -> None:
        """For what cannot start where its state is, by member. A group needs all of them; others may also move."""
        if not self._may_preempt:
            return
        ways: list[tuple[UnitReplica, Way]] = []
        for home, replica in cramped.items():
            is_tied = replica.anchor in self._view.lockstep | self._view.everywhere
            stays = is_tied or why_immovable(self._view.doc, replica.programs)
            found = ways_for(self._tick, replica, [home] if stays else self._view.table.names, home)
            ways += [(replica, way) for way in found[:1]]
        if len(ways) == len(cramped):
            self._take(ways)

    @property
    def _may_preempt(self) -> bool:
        return self._tick.policy.preempt and not self._tick.doc.control.paused

    def _preempt_anywhere(self, replica: UnitReplica, count: int, shape: object) -> bool:
        if not self._may_preempt or all(self._view.doc.programs[name].stopped for name in replica.programs):
            return False
        if (alike := (shape, self._view.turn(replica.anchor).rank)) in self._hopeless:
            return False
        holders = {each.holder for each in self._view.doc.replicas_of(replica.anchor).values()}
        ways = ways_for(self._tick, replica, [name for name in self._view.table.names if name not in holders])
        if len(ways) < count:
            self._hopeless.add(alike)
        else:
            self._take([(replica, way) for way in ways[:count]])
        return len(ways) >= count

    def _take(self, ways: list[tuple[UnitReplica, Way]]) -> None:
        for replica, way in ways:
            make_way(self._tick, replica, way)
            self.keep(replica.anchor, [way.member], firmly=True)
            self.preempting.add(replica.anchor)

    def _hopeful(self, replica: UnitReplica, passing: tuple[Rejection, ...] = ()) -> Iterator[str]:
        view, found = self._view, conflicts(self._view, replica, self._tick.now)
        ruled_out = {member for member, why in found.items() if why not in (Rejection.PORT, *passing)}
        ruled_out |= {each.holder for each in view.doc.replicas_of(replica.anchor).values() if each.holder}
        return (m for m in self._with_room(replica, passing) if m not in ruled_out and self._has_the_rest(replica, m))

    def _with_room(self, replica: UnitReplica, passing: tuple[Rejection, ...]) -> list[str]:
        """First those with the fewest jobs to wait for. On a kept member these only get fewer, so the wait ends."""
        table, found = self._view.table, rejections(self._view, replica, self._tick.now)
        fits = (np.maximum(table.room + self._freed, 0) >= needs(self._view, replica)).all(axis=1)
        slots = np.flatnonzero(fits & np.isin(found, (Rejection.NONE, *SHORTAGES, *passing))).tolist()
        waits = {table.names[slot]: len(self._jobs.get(table.names[slot], ())) if found[slot] else 0 for slot in slots}
        return sorted(waits, key=waits.__getitem__)

    def _has_the_rest(self, replica: UnitReplica, member: str) -> bool:
        """The ports, cores and GPUs, once its jobs have ended."""
        books, jobs = self._view.books, self._jobs.get(member, {})
        if any(on == member and id not in jobs for port in replica.ports for on, id in books.ports.get(port, ())):
            return False
        staying = [allocation for id, allocation in books.allocations.get(member, {}).items() if id not in jobs]
        return lack_on(self._view.doc.members[member], staying, replica.rules.asks) is None

    @cached_property
    def _jobs(self) -> dict[str, dict[str, Amounts]]:
        """What jobs have booked, by member and then instance."""
        doc, entries = self._view.doc, self._view.books.entries
        found: defaultdict[str, dict[str, Amounts]] = defaultdict(dict)
        in_use = (each for member in doc.members for each in doc.in_use_on(member).values())
        for instance in (each for each in in_use if each.program in self._view.jobs):
            for member, booking in entries.get(instance.ident, {}).items() if instance.reservation else ():
                found[member][instance.ident] = booking.amounts._replace(disk=0)  # its results stay
        return {member: jobs for member, jobs in found.items() if member in doc.members}

    @cached_property
    def _freed(self) -> Floats:
        table = self._view.table
        freed = np.zeros_like(table.room)
        for member, jobs in self._jobs.items():
            freed[table.slot[member]] = need_of(reduce(Amounts.plus, jobs.values()), self._tick.policy.mem_overcommit)
        return freed
