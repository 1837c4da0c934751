"""Each unit's hold: since when it is a candidate, and what it has collected toward the cost of a move."""

from typing import NamedTuple

import numpy as np

from meshctl.model.policy import Policy
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.motives import Motive
from meshctl.sched.view.member_table import Floats, Indices

_NO_SOURCE = -1
_LEAST_RATE = 1e-9


class Held(NamedTuple):
    """One column a candidate."""

    unit: Indices  # the row of its first replica
    source: Indices
    motive: Indices
    benefit: Floats
    state_bytes: Floats


class Holds:
    def __init__(self) -> None:
        self._source = np.empty(0, dtype=np.intp)
        self._since = np.empty(0)
        self._relief_since = np.empty(0)  # infinite while the move would not be relief
        self._collected = np.empty(0)
        self._rate = np.empty(0)  # since the last update
        self._updated_at = 0.0

    def grow_to(self, count: int) -> None:
        more = (0, count - len(self._source))
        self._source = np.pad(self._source, more, constant_values=_NO_SOURCE)
        self._since, self._relief_since, self._collected, self._rate = (
            np.pad(each, more) for each in (self._since, self._relief_since, self._collected, self._rate)
        )

    def end(self, unit: int) -> None:
        self._source[unit] = _NO_SOURCE

    def update(self, policy: Policy, held: Held, now: float) -> None:
        """These are all the candidates. A hold starts for a new one, and for one from a new source."""
        units, new = held.unit, held.unit[self._source[held.unit] != held.source]
        self._source[:] = _NO_SOURCE
        if not len(units):
            return
        self._source[units] = held.source
        self._collected += self._rate * (now - self._updated_at)
        self._since[new], self._relief_since[new], self._collected[new] = now, np.inf, 0
        is_relief = held.motive <= Motive.RELIEF.value
        self._relief_since[units] = np.where(is_relief, np.minimum(self._relief_since[units], now), np.inf)
        self._rate[units], self._updated_at = _rate(policy, held), now

    def since(self, held: Held) -> Floats:
        return self._since[held.unit]

    def until(self, policy: Policy, held: Held, now: float) -> Floats:
        """If each benefit stays as it is. Relief is held by itself, so that a spike does not move a slow candidate."""
        hold = timers.hold_s(policy, held.state_bytes, (held.motive == Motive.OWNER.value) * 1.0)
        owed = timers.cost_of_move(policy, held.state_bytes) - self._collected[held.unit]
        paid_at = np.where(owed > 0, (now + owed / _rate(policy, held)).round(6), 0)
        relieved_at = np.where(held.motive <= Motive.RELIEF.value, self._relief_since[held.unit] + hold, np.inf)
        return np.minimum(np.maximum(self.since(held) + hold, paid_at), relieved_at)


def _rate(policy: Policy, held: Held) -> Floats:
    rate, returning = np.maximum(held.benefit, _LEAST_RATE), held.motive == Motive.PREFER.value
    if returning.any() and (after_s := timers.return_after_s(policy)) > 0:
        np.maximum(rate, timers.cost_of_move(policy, held.state_bytes) / after_s, out=rate, where=returning)
    return rate
