"""Each unit's hold: since when it is a candidate, and what it has collected toward the cost of a move."""

from typing import NamedTuple

import numpy as np

from meshctl.model.policy import Policy
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.motives import Motive
from meshctl.sched.view.member_table import Flags, Floats, Indices

_NO_SOURCE = -1
_LEAST_RATE = 1e-9


class Held(NamedTuple):
    """One column a candidate."""

    unit: Indices  # the row of its first replica
    source: Indices
    motive: Indices
    benefit: Floats
    state_bytes: Floats
    is_large: Flags  # its gain is, or it makes way for an owner
    has_job: Flags


class Holds:
    def __init__(self) -> None:
        self._source = np.empty(0, dtype=np.intp)
        self._since = np.empty(0)
        self._large_since = np.empty(0)  # infinite while its gain is not large
        self._collected = np.empty(0)
        self._rate = np.empty(0)  # since the last update
        self._updated_at = 0.0

    def grow_to(self, count: int) -> None:
        more = np.zeros(count - len(self._source))
        self._source = np.concatenate([self._source, np.full(len(more), _NO_SOURCE)])
        self._since, self._large_since, self._collected, self._rate = (
            np.concatenate([each, more]) for each in (self._since, self._large_since, self._collected, self._rate)
        )

    def end(self, unit: int) -> None:
        self._source[unit] = _NO_SOURCE

    def update(self, policy: Policy, held: Held, now: float) -> tuple[Floats, Floats]:
        """These are all the candidates. A hold starts for a new one, and for one from a new source.

        Returns when each hold began, and when it ends if the benefit stays as it is."""
        units, new = held.unit, held.unit[self._source[held.unit] != held.source]
        self._source[:] = _NO_SOURCE
        self._source[units] = held.source
        self._collected += self._rate * (now - self._updated_at)
        self._since[new], self._large_since[new], self._collected[new] = now, np.inf, 0
        # Timed by itself, so that a short spike does not move a unit that has long been a slow candidate.
        large_since = self._large_since[units] = np.where(
            held.is_large, np.minimum(self._large_since[units], now), np.inf
        )
        cost, since = timers.cost_of_move(policy, held.state_bytes), self._since[units]
        rate = self._rate[units] = _rate(policy, held, cost)
        self._updated_at, owed = now, cost - self._collected[units]
        if (relief := (held.motive == Motive.RELIEF.value) & ~held.has_job).any() and timers.moves_cost(policy):
            large_since[relief] = _earliest(large_since[relief], held.source[relief])
        hold = timers.hold_s(policy, held.state_bytes, (held.motive == Motive.OWNER.value) * 1.0)
        until = np.maximum(since + hold, (now + owed / rate).round(6) * (owed > 0))
        return since, np.minimum(until, large_since + hold, out=until, where=held.motive <= Motive.RELIEF.value)


def _earliest(since: Floats, source: Indices) -> Floats:
    """A crowded member's hold serves all its services. Small ones feel the crowding first, but a large one ends it."""
    earliest = np.full(source.max() + 1, np.inf)
    np.minimum.at(earliest, source, since)
    return earliest[source]


def _rate(policy: Policy, held: Held, cost: Floats) -> Floats:
    rate, returning = np.maximum(held.benefit, _LEAST_RATE), held.motive == Motive.PREFER.value
    if returning.any() and (after_s := timers.return_after_s(policy)) > 0:
        np.maximum(rate, cost / after_s, out=rate, where=returning)
    return rate
