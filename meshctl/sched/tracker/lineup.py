"""The candidates with their timers, in order. It stands until a figure changes, so a mesh at rest costs little."""

import heapq
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meshctl.model.leading import Candidate
from meshctl.sched.tick import Tick
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.candidates import Candidates
from meshctl.sched.tracker.holds import Held
from meshctl.sched.tracker.motives import LARGE_GAIN, Motive, shown
from meshctl.sched.tracker.movables import Movable, Movables
from meshctl.sched.view.member_table import DISK, Indices

# Only this many candidates are listed and have their waits noted, or thousands would flood the store.
MOST_LISTED = 50
_MOTIVES = {motive.value: motive for motive in Motive}
_WORDS = {motive: motive.word for motive in Motive}


class Waiting(NamedTuple):
    movable: Movable
    target: str
    gain: float
    motive: Motive
    since: float
    hold_until: float
    dwell_until: float
    backoff_until: float

    def timer(self, now: float) -> str | None:
        """The first that still runs. A back-off that outlasts the hold says more."""
        if self.hold_until > now and self.hold_until > self.backoff_until:
            return "hold"
        return "dwell" if self.dwell_until > now else "backoff" if self.backoff_until > now else None

    def record(self, waits_for: str) -> Candidate:
        replica, source = self.movable
        move = (replica.anchor, replica.index, source, self.target, shown(self.gain))
        return Candidate(*move, self.hold_until, self.dwell_until, waits_for, _WORDS[self.motive], self.backoff_until)


class Lineup:
    def __init__(self, tick: Tick, movables: Movables, found: Candidates) -> None:
        """Also brings the holds up to date: `found` must be all the candidates."""
        self.found, self._at, self._names = found, movables.at, tick.view.table.names
        figures, rows, state_bytes = movables.figures, found.row, movables.figures.need[DISK][found.row]
        if tick.view.with_standbys:
            state_bytes[movables.standby_slots(tick.view.table, rows) == found.target] = 0
        self._held = held = Held(
            unit=figures.unit[rows],
            source=figures.source[rows],
            motive=found.motive,
            benefit=found.benefit,
            state_bytes=state_bytes,
            is_large=found.unwelcome | (found.gain > LARGE_GAIN),
            has_job=figures.has_job[rows],
        )
        self._since, self._hold_until = movables.holds.update(tick.policy, held, tick.now)
        self._dwell_until = np.maximum(timers.dwell_until(tick.policy, figures.moved_at[rows]), 0)
        self._backoff_until = figures.backoff_until[rows]
        self._ready_at = np.maximum(np.maximum(self._hold_until, self._dwell_until), self._backoff_until)
        self._first_ready_at = float(self._ready_at.min(initial=np.inf))
        slow = timers.moves_cost(tick.policy) and held.motive.min(initial=Motive.BALANCE.value) == Motive.BALANCE
        self._first_likely_at = (
            float(timers.likely_at(self._since, self._hold_until).min(initial=np.inf)) if slow else -np.inf
        )

    def is_all_slow(self, now: float) -> bool:
        """Whether each is a move for balance that is not even likely yet."""
        return now < self._first_likely_at

    def any_ready(self, now: float) -> bool:
        return self._first_ready_at <= now

    def first_ready(self, now: float, *, only_for_owners: bool) -> int | None:
        """Its position."""
        ready = self._ready_at <= now
        if only_for_owners:
            ready &= self.found.unwelcome
        return next(iter(self._most_pressing(np.flatnonzero(ready), 1)), None)

    @cached_property
    def listed(self) -> list[Waiting]:
        return self.waiting(self._most_pressing(np.arange(len(self.found.row)), MOST_LISTED))

    def waiting(self, positions: list[int]) -> list[Waiting]:
        found, at = self.found, np.array(positions, dtype=np.intp)
        columns = (found.row, found.target, found.gain, self._held.motive)
        times = (self._since, self._hold_until, self._dwell_until, self._backoff_until)
        return [
            Waiting(self._at[row], self._names[target], gain, _MOTIVES[motive], *rest)
            for row, target, gain, motive, *rest in zip(*(e[at].tolist() for e in (*columns, *times)), strict=True)
        ]

    def _most_pressing(self, among: Indices, count: int) -> list[int]:
        """By motive, then the greatest benefit, then by name."""
        motive, loss = self._held.motive, -self._held.benefit
        if len(among) > count:
            last = np.partition(motive[among], count - 1)[count - 1]
            surely, perhaps = among[motive[among] < last], among[motive[among] == last]
            most = np.partition(loss[perhaps], count - len(surely) - 1)[count - len(surely) - 1]
            among = np.concatenate([surely, perhaps[loss[perhaps] <= most]])
        names = [self._at[row].replica.anchor for row in self.found.row[among].tolist()]
        keys = zip(motive[among].tolist(), loss[among].tolist(), names, among.tolist(), strict=True)
        return [position for *_, position in heapq.nsmallest(count, list(keys))]
