"""What becomes of a replica that fits nowhere: room is made for it, or it is left alone until something changes.

Room is made for one replica at a time, the first in turn. Its moves are automatic ones that need no gain: they keep
to dwell, the budget and the pause. The plan is found afresh in each tick, so a takeover has nothing to forget.
"""

from collections.abc import Sequence

from meshctl.sched.moves.residents import Obstacle
from meshctl.sched.moves.start import begin_move, describe, has_free_slot
from meshctl.sched.placement.packing import passes
from meshctl.sched.placement.queue import Queue
from meshctl.sched.placement.room_search import MOST_TRIES, Plan, RoomSearch, hopeful_members
from meshctl.sched.placement.stuck import Stuck
from meshctl.sched.score.filter import Rejections
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.movables import Movables
from meshctl.sched.view.unit_replica import UnitReplica

# For searches that find nothing.
_TRIES_A_SECOND = 5


class Searches:
    """Paces the searches for room, so that those who will never get any cost little, and each gets its turn."""

    def __init__(self, movables: Movables) -> None:
        self._movables = movables
        self._paid_at = 0.0  # when the tries so far will have been paid for
        self._asked: set[object] = set()
        self._in_vain: set[object] = set()
        self._last_found: object = None

    def plan(self, tick: Tick, replica: UnitReplica, found: Rejections) -> Plan | None:
        if tick.now >= self._paid_at:  # nobody else has wanted a turn
            self._asked, self._in_vain = set(), set()
            self._paid_at = tick.now
        kind = (replica.anchor, replica.index) if tick.view.may_conflict(replica) else replica.shape
        credit = MOST_TRIES if kind in self._asked else 2 * MOST_TRIES  # a newcomer need not wait for all the others
        self._asked.add(kind)
        in_debt = (self._paid_at - tick.now) * _TRIES_A_SECOND >= credit
        if kind != self._last_found and (in_debt or kind in self._in_vain):
            return None
        if not (hopeful := hopeful_members(tick.view, replica, found)):
            return None
        search = RoomSearch(tick, self._movables, replica)
        if plan := search.plan(hopeful):
            self._last_found = kind
        else:
            self._in_vain.add(kind)
            self._paid_at += search.tries / _TRIES_A_SECOND
            self._last_found = None if kind == self._last_found else self._last_found
        return plan


class RoomMaker:
    """Lives for one tick."""

    def __init__(self, tick: Tick, queue: Queue, searches: Searches, stuck: Stuck) -> None:
        self._tick, self._queue, self._searches, self._stuck = tick, queue, searches, stuck
        self._making: tuple[UnitReplica, Plan] | None = None
        self._moves_before = 0

    def wait(self, replica: UnitReplica, found: Rejections | None, names: Sequence[str], why: Explanation) -> None:
        """Explains the wait to these programs. `found` is what the filter said, if room is all that it lacks."""
        if found is not None and (making := self.make(replica, found)):
            why = why._replace(cause=making.cause, text=f"{why.text()}; {making.text}".__str__)
            self._tick.view.unsettled.add(replica.anchor)
        else:
            self._stuck.add(self._tick, replica, found, dict.fromkeys(names, why))
        for name in names:
            self._tick.explain(name, why)

    def make(self, replica: UnitReplica, found: Rejections) -> Obstacle | None:
        """Keeps the members on which room can be made for it, and returns what it then waits for."""
        tick = self._tick
        if self._making or all(tick.doc.programs[name].stopped for name in replica.programs):
            return None
        if (plan := self._searches.plan(tick, replica, found)) is None:
            return None
        self._making, self._moves_before = (replica, plan), len(tick.doc.moves)
        if not plan.steps or not (tick.doc.control.paused or tick.policy.moves_per_min == 0):
            self._queue.keep(replica.anchor, [plan.member, *(step.target for step in plan.steps[1:])], firmly=True)
        movers = " and ".join(describe(tick, m.replica.programs, m.replica.index) for m, _ in plan.steps)
        but = f", but {held_back}" if movers and (held_back := _held_back(tick)) else ""
        how = f"moving {movers}" if movers else "a move in flight"
        return Obstacle(f"room on {plan.member}{but}", f"{how} makes room on {plan.member}{but}")

    def begin(self) -> None:
        """After the forced moves have taken their slots."""
        tick = self._tick
        if self._making is None or len(tick.doc.moves) != self._moves_before:  # those may have spoilt the plan
            return
        replica, plan = self._making
        if not plan.steps or _held_back(tick) or not has_free_slot(tick):
            return
        mover, target = plan.steps[0]
        if passes(tick, mover.replica, target):  # the plan counts the moves in flight as done
            why = f"it makes room for {describe(tick, replica.programs, replica.index)} on {plan.member}"
            tick.stage(begin_move(tick, mover.replica, mover.source, target, why, forced=False))


def _held_back(tick: Tick) -> str | None:
    if tick.doc.control.paused:
        return "the mesh is paused"
    return "the budget is spent" if timers.budget_is_spent(tick.doc, tick.now) else None
