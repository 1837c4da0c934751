"""The one or two moves after which a replica that fits nowhere would fit."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, combinations, takewhile
from typing import NamedTuple

import numpy as np

from meshctl.sched.placement.packing import Seeker, arrived, pack, passes, seeker_of
from meshctl.sched.score.filter import SHORTAGES, Rejection, Rejections, needs
from meshctl.sched.tick import Tick
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.movables import Movable, Movables
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.member_table import CPU, DISK, MEM, Floats
from meshctl.sched.view.unit_replica import UnitReplica
from meshctl.sched.view.units import anchor_of

# A try is about one run of the filter.
MOST_TRIES = 400
_MOST_MEMBERS = 16
_MOST_PAIRED = 12

# What another program's leaving can mend. It frees no disk, as its state stays behind as a spare copy.
_MENDABLE = np.array([each == Rejection.APART or (each in SHORTAGES and each != Rejection.DISK) for each in Rejection])


class Step(NamedTuple):
    mover: Movable
    target: str


class Plan(NamedTuple):
    member: str  # where the room will be
    steps: tuple[Step, ...]  # none: the moves in flight make it


def hopeful_members(view: LeaderView, replica: UnitReplica, found: Rejections) -> list[str]:
    """Those that could take it if others left, the least short of room first."""
    if not (mendable := _MENDABLE.take(found)).any():
        return []
    table = view.table
    short = (needs(view, replica)[:, [CPU, MEM]] - table.room[:, [CPU, MEM]]) / (1000, 1)
    slots = np.flatnonzero(mendable & (short <= table.reserved + 1e-6).all(axis=1))
    shares = (short[slots] / table.capacity[slots]).max(axis=1)
    return [table.names[slot] for slot in slots[np.argsort(shares, kind="stable")].tolist()]


class RoomSearch:
    def __init__(self, tick: Tick, movables: Movables, replica: UnitReplica) -> None:
        self.tries = 0
        self._tick, self._movables, self._replica = tick, movables, replica
        self._movers: dict[str, list[tuple[Movable, Floats]]] = {}  # by member, with the room that each frees
        self._seekers: dict[tuple[str, int], Seeker] = {}

    def plan(self, hopeful: list[str]) -> Plan | None:
        """With the fewest moves, counting those in flight as done."""
        tick = self._tick
        self._movables.refresh(tick.view)
        sources = {move.source for move in tick.doc.moves.values()}
        members = list(dict.fromkeys([*(each for each in hopeful if each in sources), *hopeful[:_MOST_MEMBERS]]))
        plans = chain(
            (Plan(member, ()) for member in members if member in sources),
            *(kind(member) for kind in (self._one_off, self._two_off, self._chained) for member in members),
        )
        with tick.view.supposing({(id, move.source): None for id, move in tick.doc.move_of.items()}):
            return next(filter(self._works, takewhile(lambda _: self.tries < MOST_TRIES, plans)), None)

    def _one_off(self, member: str) -> Iterator[Plan]:
        for mover in self._enough(self._replica, member):
            for target in self._seeker(mover).members[:1]:
                yield Plan(member, (Step(mover, target),))

    def _two_off(self, member: str) -> Iterator[Plan]:
        view, short = self._tick.view, self._short(self._replica, member)
        largest_first = self._movers_on(member)[::-1]
        likeliest = sorted(largest_first, key=lambda each: not view.may_conflict(each[0].replica))[:_MOST_PAIRED]
        for (first, frees), (second, frees_too) in combinations(likeliest[::-1], 2):
            if (frees + frees_too >= short).all() and self._seeker(first).members and self._seeker(second).members:
                self.tries += 1
                if target := pack(self._tick, [self._seeker(first), self._seeker(second)]):
                    with arrived(self._tick, first.replica, target):
                        then = seeker_of(self._tick, second.replica, member).members[0]
                    yield Plan(member, (Step(first, target), Step(second, then)))

    def _chained(self, member: str) -> Iterator[Plan]:
        """One that is in the way has nowhere to go until another has moved."""
        for second in self._enough(self._replica, member):
            seeker = self._seeker(second)
            others = [] if seeker.members else hopeful_members(self._tick.view, second.replica, seeker.rejections)
            for other in (each for each in others[:_MOST_MEMBERS] if each != member):
                for first in self._enough(second.replica, other):
                    for target in self._seeker(first).members[:2]:  # the best may be where the room is wanted
                        yield Plan(member, (Step(first, target), Step(second, other)))

    def _works(self, plan: Plan) -> bool:
        self.tries += 1 + len(plan.steps)
        with ExitStack() as books:
            for mover, target in plan.steps:
                if not passes(self._tick, mover.replica, target):
                    return False
                books.enter_context(arrived(self._tick, mover.replica, target, left=mover.source))
            return passes(self._tick, self._replica, plan.member)

    def _enough(self, replica: UnitReplica, member: str) -> Iterator[Movable]:
        """Those whose leaving would free the amounts that it lacks there, the smallest first."""
        if self.tries < MOST_TRIES:
            self.tries += 1
            short = self._short(replica, member)
            enough = (mover for mover, frees in self._movers_on(member) if (frees >= short).all())
            yield from takewhile(lambda _: self.tries < MOST_TRIES, enough)

    def _short(self, replica: UnitReplica, member: str) -> Floats:
        need, table = self._need(replica, member), self._tick.view.table
        room = table.room[table.slot[member], :DISK]
        short: Floats = np.subtract(need, room, out=np.zeros_like(need), where=need > np.maximum(room, 0))
        return short

    def _need(self, replica: UnitReplica, member: str) -> Floats:
        need, table = needs(self._tick.view, replica), self._tick.view.table
        row: Floats = need[table.slot[member] if len(need) > 1 else 0, :DISK]
        return row

    def _movers_on(self, member: str) -> list[tuple[Movable, Floats]]:
        if member not in self._movers:
            doc, mean = self._tick.doc, self._tick.view.table.mean_capacity
            anchors = {anchor_of(doc, each.program) for each in doc.in_use_on(member).values()} - {self._replica.anchor}
            here = [each for anchor in sorted(anchors) for each in self._movables.of(anchor) if each.source == member]
            free = [each for each in here if self._is_free(each.replica.programs)]
            free.sort(key=lambda each: (len(each.replica.programs), sum(each.replica.demand / mean)))
            self._movers[member] = [(each, self._need(each.replica, member)) for each in free]
            self.tries += len(anchors) // 8
        return self._movers[member]

    def _is_free(self, programs: tuple[str, ...]) -> bool:
        """A job may lose work by a restart, so it never makes way."""
        doc, now = self._tick.doc, self._tick.now
        waits = timers.dwells(doc, programs, now) or timers.backs_off(doc, programs, now)
        return not waits and self._tick.view.jobs.isdisjoint(programs)

    def _seeker(self, mover: Movable) -> Seeker:
        who = mover.replica.anchor, mover.replica.index
        if who not in self._seekers:
            self.tries += 1
            self._seekers[who] = seeker_of(self._tick, mover.replica, mover.source)
        return self._seekers[who]
