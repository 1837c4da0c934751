"""Holds the candidates back, starts those that are ready, and lists the rest."""

import heapq
from typing import NamedTuple

import numpy as np

from meshctl.model.leading import Candidate, CandidateList
from meshctl.sched.moves.start import begin_move, has_free_slot
from meshctl.sched.score.best_member import choose
from meshctl.sched.tick import Tick
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.candidates import NO_CANDIDATES, Candidates, Searcher
from meshctl.sched.tracker.holds import Held
from meshctl.sched.tracker.motives import Motive, percent, shown
from meshctl.sched.tracker.movables import Movables
from meshctl.sched.tracker.reasons import Waiting, explain_stays, explain_waits
from meshctl.sched.view.member_table import DISK, Floats

# Only this many candidates are listed and have their waits noted, or thousands would flood the store.
MOST_LISTED = 50
# Each start is followed by a new search, so this bounds the length of a tick.
MAX_STARTS_A_TICK = 32


class _Until(NamedTuple):
    """When each candidate's timers end. It waits for them in this order."""

    hold: Floats
    dwell: Floats
    backoff: Floats


class Tracker:
    def __init__(self) -> None:
        self.movables = Movables()
        self._searcher = Searcher(self.movables)
        self.candidate_count = 0
        self._first: list[Waiting] = []

    def update(self, tick: Tick) -> None:
        found = self._start(tick, self._find(tick))
        self.candidate_count, self._first = len(found.row), self._listed(tick, found)
        explain_waits(tick, self._first)
        explain_stays(tick, self.movables, found)

    def look(self, tick: Tick) -> list[Candidate]:
        """The most pressing candidates. Nothing is started or noted."""
        return [each.candidate for each in self._listed(tick, self._find(tick))]

    def candidate_list(self) -> CandidateList:
        return CandidateList(tuple(each.candidate for each in self._first), self.candidate_count)

    def _find(self, tick: Tick) -> Candidates:
        self.movables.refresh(tick.view)
        found = _sparing_kept(tick, self._searcher.everywhere(tick.view, tick.now))
        self.movables.holds.update(tick.policy, self._held(found), tick.now)
        return found

    def _held(self, found: Candidates) -> Held:
        unit, source, need = (self.movables.column(figure, found.row) for figure in ("unit", "source", "need"))
        return Held(unit, source, found.motive, found.benefit, need[DISK])

    def _until(self, tick: Tick, found: Candidates, held: Held) -> _Until:
        column = self.movables.column
        return _Until(
            hold=self.movables.holds.until(tick.policy, held, tick.now),
            dwell=np.maximum(timers.dwell_until(tick.policy, column("moved_at", found.row)), 0),
            backoff=column("backoff_until", found.row),
        )

    def _start(self, tick: Tick, found: Candidates) -> Candidates:
        """Books each move before it chooses the next. Returns the candidates that are left."""
        for _ in range(MAX_STARTS_A_TICK):
            if not len(found.row) or _mesh_wide_cause(tick, for_owner=True):
                break
            free = found.take(np.flatnonzero(found.unwelcome)) if _mesh_wide_cause(tick, for_owner=False) else found
            ready = np.flatnonzero(np.maximum.reduce(self._until(tick, free, self._held(free))) <= tick.now)
            if not len(ready):
                break
            first = self._most_pressing(free.take(ready), 1)
            self._begin(tick, first)
            rest = found.row[found.row != first.row[0]]
            found = _sparing_kept(tick, self._searcher.among(tick.view, rest, tick.now)) if len(rest) else NO_CANDIDATES
        return found

    def _begin(self, tick: Tick, one: Candidates) -> None:
        replica, source = self.movables.at[one.row[0]]
        # Of members that tie, the search finds any, and this the first by name.
        target = choose(tick.view, replica, tick.now, besides=source).member or tick.view.table.names[one.target[0]]
        if busy := tick.doc.busy_reason(source):
            why = f"{source} is busy ({busy})"
        elif one.motive[0] == Motive.PREFER:
            why = f"it prefers {target}"
        else:
            why = f"it scores {percent(one.gain[0])} better than on {source}"
        tick.stage(begin_move(tick, replica, source, target, why, forced=False))

    def _most_pressing(self, found: Candidates, count: int) -> Candidates:
        """By motive, then the greatest benefit, then by name."""
        motive, loss = found.motive, -found.benefit
        chosen = np.arange(len(motive))
        if len(chosen) > count:
            last = np.partition(motive, count - 1)[count - 1]
            surely, perhaps = motive < last, motive == last
            left = count - np.count_nonzero(surely) - 1
            chosen = np.flatnonzero(surely | (perhaps & (loss <= np.partition(loss[perhaps], left)[left])))
        names = [self.movables.at[row].replica.anchor for row in found.row[chosen].tolist()]
        keys = zip(motive[chosen].tolist(), loss[chosen].tolist(), names, chosen.tolist(), strict=True)
        return found.take(np.array([position for *_, position in heapq.nsmallest(count, list(keys))], dtype=np.intp))

    def _listed(self, tick: Tick, found: Candidates) -> list[Waiting]:
        if not len(found.row):
            return []
        found = self._most_pressing(found, MOST_LISTED)
        held, names, listed = self._held(found), tick.view.table.names, []
        otherwise = {owner: _mesh_wide_cause(tick, for_owner=owner) or "turn" for owner in (False, True)}
        columns = (found.row, found.target, found.gain, held.motive, self.movables.holds.since(held))
        for row, target, gain, motive, since, hold, dwell, backoff in zip(
            *(each.tolist() for each in (*columns, *self._until(tick, found, held))), strict=True
        ):
            replica, source = self.movables.at[row]
            cause = (
                "hold"
                if hold > tick.now
                else "dwell"
                if dwell > tick.now
                else "backoff"
                if backoff > tick.now
                else None
            )
            candidate = Candidate(
                program=replica.anchor,
                index=replica.index,
                source=source,
                target=names[target],
                gain=shown(gain),
                hold_until=hold,
                dwell_until=dwell,
                waits_for=cause or otherwise[motive == Motive.OWNER],
                motive=Motive(motive).word,
                backoff_until=backoff,
            )
            listed.append(Waiting(candidate, replica.programs, since))
        return listed


def _sparing_kept(tick: Tick, found: Candidates) -> Candidates:
    """A member that empties for a job that waits is not filled again, unless an owner needs the relief."""
    if not tick.view.kept:
        return found
    table = tick.view.table
    kept = np.isin(found.target, [table.slot[member] for member in tick.view.kept if member in table.slot])
    return found.take(np.flatnonzero(~kept | found.unwelcome))


def _mesh_wide_cause(tick: Tick, *, for_owner: bool) -> str | None:
    if tick.doc.control.paused:
        return "pause"
    if timers.budget_is_spent(tick.doc, tick.now) and not (for_owner and timers.owners_skip_budget(tick.policy)):
        return "budget"
    return None if has_free_slot(tick) else "slot"
