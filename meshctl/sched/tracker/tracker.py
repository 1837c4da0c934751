"""Candidates: units that would gain from a move, and the timers and budget that hold them back."""

import heapq
from typing import NamedTuple

import numpy as np

from meshctl.model.leading import Candidate, CandidateList
from meshctl.model.notes import Kind
from meshctl.model.quantities import format_duration
from meshctl.sched.moves.start import begin_move, describe, has_free_slot
from meshctl.sched.score.best_member import choose
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.tracker.candidates import NO_CANDIDATES, Candidates, Searcher
from meshctl.sched.tracker.movables import Movable, Movables
from meshctl.sched.tracker.reasons import explain_stays
from meshctl.sched.tracker.timers import budget_is_spent, dwell_until, hold_s
from meshctl.sched.view.member_table import DISK, Floats, Indices

# Only this many candidates have their waits noted, or thousands would flood the store with notes at every move.
MOST_LISTED = 50
# Each start is followed by a new search, so this bounds the length of a tick.
MAX_STARTS_A_TICK = 32


class _Waiting(NamedTuple):
    movable: Movable
    target: str
    gain: float
    timers: list[float]  # when its hold, dwell and back-off end
    cause: str


class Tracker:
    def __init__(self) -> None:
        self.movables = Movables()
        self._searcher = Searcher(self.movables)
        self.candidate_count = 0
        self._first: list[_Waiting] = []

    def update(self, tick: Tick) -> None:
        self.movables.refresh(tick.view)
        found = _sparing_kept(tick, self._searcher.everywhere(tick.view, tick.now))
        found = self._start(tick, self._hold(found, tick.now))
        self.candidate_count = len(found.row)
        self._first = self._waiting(tick, found.take(self._most_pressing(tick, found, MOST_LISTED)))
        for waiting in self._first:
            _explain_wait(tick, waiting)
        explain_stays(tick, self.movables, found.row)

    def candidate_list(self) -> CandidateList:
        candidates = [
            Candidate(replica.anchor, replica.index, source, target, gain, hold_until, dwell_until, cause)
            for (replica, source), target, gain, (hold_until, dwell_until, _), cause in self._first
        ]
        return CandidateList(tuple(candidates), self.candidate_count)

    def _hold(self, found: Candidates, now: float) -> Candidates:
        column = self.movables.column
        self.movables.holds.update(column("unit", found.row), column("source", found.row), now)
        return found

    def _timers(self, tick: Tick, found: Candidates) -> Floats:
        column = self.movables.column
        hold = hold_s(tick.policy, column("need", found.row)[DISK], tick.view.table.busy[found.source])
        hold_until = self.movables.holds.since[column("unit", found.row)] + hold
        dwells = np.maximum(dwell_until(tick.policy, column("moved_at", found.row)), 0)
        return np.array([hold_until, dwells, column("backoff_until", found.row)])

    def _start(self, tick: Tick, found: Candidates) -> Candidates:
        """Books each move before it chooses the next. Returns the candidates that are left."""
        for _ in range(MAX_STARTS_A_TICK):
            if not len(found.row) or _mesh_wide_cause(tick):
                break
            ready = found.take(np.flatnonzero(self._timers(tick, found).max(axis=0) <= tick.now))
            if not len(ready.row):
                break
            first = ready.take(self._most_pressing(tick, ready, 1))
            self._begin(tick, first)
            rest = found.row[found.row != first.row[0]]
            found = _sparing_kept(tick, self._searcher.among(tick.view, rest, tick.now)) if len(rest) else NO_CANDIDATES
        return found

    def _begin(self, tick: Tick, one: Candidates) -> None:
        replica, source = self.movables.at[one.row[0]]
        # Of members that tie, the search finds any, and this the first by name.
        target = choose(tick.view, replica, tick.now, besides=source).member or tick.view.table.names[one.target[0]]
        busy = tick.doc.busy_reason(source)
        why = f"{source} is busy ({busy})" if busy else f"it scores {one.gain[0]:.0%} better than on {source}"
        tick.stage(begin_move(tick, replica, source, target, why, forced=False))

    def _most_pressing(self, tick: Tick, found: Candidates, count: int) -> Indices:
        """Positions in `found`: busy sources first, then the greatest benefit, then by name."""
        calm, loss = 1 - tick.view.table.busy[found.source], -found.benefit
        chosen = np.arange(len(calm))
        if len(chosen) > count:
            last = np.lexsort((loss, calm))[count - 1]
            chosen = np.flatnonzero((calm < calm[last]) | ((calm == calm[last]) & (loss <= loss[last])))
        names = [self.movables.at[row].replica.anchor for row in found.row[chosen].tolist()]
        keys = zip(calm[chosen].tolist(), loss[chosen].tolist(), names, chosen.tolist(), strict=True)
        return np.array([position for *_, position in heapq.nsmallest(count, list(keys))], dtype=np.intp)

    def _waiting(self, tick: Tick, found: Candidates) -> list[_Waiting]:
        if not len(found.row):
            return []
        names, otherwise = tick.view.table.names, _mesh_wide_cause(tick) or "turn"
        columns = (found.row, found.target, found.gain, self._timers(tick, found).T)
        return [
            _Waiting(self.movables.at[row], names[target], gain, timers, _timer_cause(timers, tick.now) or otherwise)
            for row, target, gain, timers in zip(*(column.tolist() for column in columns), strict=True)
        ]


def _sparing_kept(tick: Tick, found: Candidates) -> Candidates:
    """A member that empties for a job that waits is not filled again, unless an owner needs the relief."""
    if not tick.view.kept:
        return found
    table = tick.view.table
    kept = np.isin(found.target, [table.slot[member] for member in tick.view.kept if member in table.slot])
    return found.take(np.flatnonzero(~kept | (table.busy[found.source] > 0)))


_KINDS: dict[str, Kind] = {
    "hold": "holding",
    "dwell": "dwell",
    "backoff": "waiting",
    "pause": "waiting",
    "budget": "budget",
    "slot": "waiting",
    "turn": "waiting",
}


def _explain_wait(tick: Tick, waiting: _Waiting) -> None:
    (replica, source), target, gain, timers, cause = waiting

    def text() -> str:
        name = describe(tick, replica.programs, replica.index)
        return f"{name} would gain {gain:.0%} on {target}; {_detail(tick, cause, timers)}"

    tick.explain(replica.anchor, Explanation(_KINDS[cause], f"candidate {cause} on {source}", text, source))


def _timer_cause(timers: list[float], now: float) -> str | None:
    hold, dwell, backoff = timers
    return "hold" if hold > now else "dwell" if dwell > now else "backoff" if backoff > now else None


def _mesh_wide_cause(tick: Tick) -> str | None:
    if tick.doc.control.paused:
        return "pause"
    if budget_is_spent(tick.doc, tick.now):
        return "budget"
    return None if has_free_slot(tick) else "slot"


def _detail(tick: Tick, cause: str, timers: list[float]) -> str:
    hold, dwell, backoff = (format_duration(round(max(until - tick.now, 0), 1)) for until in timers)
    return {
        "hold": f"it moves if that holds for {hold}",
        "dwell": f"it moved recently, and dwells for another {dwell}",
        "backoff": f"its last move did not succeed, so it backs off for {backoff}",
        "pause": "it would move now, but the mesh is paused",
        "budget": f"the budget is spent (moves_per_min is {tick.policy.moves_per_min})",
        "slot": f"it waits for a free slot (max_in_flight is {tick.policy.max_in_flight})",
        "turn": "it waits for the next tick",
    }[cause]
