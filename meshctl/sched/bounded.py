"""Each parcel's best member, without scoring every parcel on every member.

Leaving out crowding and the parcel's own share, a member's score is linear in the parcel's mix. So for parcels of
similar mix, its value at the two extreme mixes is a ceiling. Members are tried in order of ceiling, and a parcel
drops out as soon as no member left can beat both its best so far and the score that it needs.
"""

from typing import NamedTuple

import numpy as np

from meshctl.sched.filter import class_watts, matches_labels
from meshctl.sched.fleet import Fleet, Floats, Indices
from meshctl.sched.parcel import Rules
from meshctl.sched.score import DECIMALS, MIN_SCORE, prefer_bonus, terms

_PARCELS_AT_ONCE = 512
_FIRST_MEMBERS = 4
# Up to this many pairs, bounds cost more than they save.
_FEW_PAIRS = 4096
_CPU_MIXES = np.linspace(0, 1, 17)
# A score this little above another rounds to the same.
_TIE = 0.4 * 10.0**-DECIMALS


class Parcels(NamedTuple):
    """One column a parcel."""

    demand: Floats
    mix: Floats
    need: Floats
    source: Indices
    needed: Floats  # the score that a target must beat


def best_members(fleet: Fleet, rules: Rules, parcels: Parcels, chosen: Indices) -> tuple[Floats, Indices]:
    """The chosen parcels' best scores and slots. Exact wherever the score is above what the parcel needs."""
    search = _Search(fleet, rules, parcels)
    if len(search.slots) * len(chosen) > _FEW_PAIRS:
        search.by_bounds(chosen)
    elif len(search.slots):
        search.score(chosen, np.arange(len(search.slots)))
    return search.best, search.target


class _Search:
    def __init__(self, fleet: Fleet, rules: Rules, parcels: Parcels) -> None:
        self.parcels = parcels
        self.slots = slots = np.flatnonzero(fleet.open & matches_labels(fleet, rules))
        self.used, self.capacity = fleet.used.T.take(slots, axis=1), fleet.capacity.T.take(slots, axis=1)
        self.bonus = prefer_bonus(fleet, rules)[slots]
        self.room = np.maximum(fleet.room.T.take(slots, axis=1), 0)
        if rules.watts_by_class:
            np.subtract(self.room, class_watts(fleet, rules)[slots].T, out=self.room, where=np.isfinite(self.room))
        self.best = np.zeros(len(parcels.source))
        self.target = np.zeros(len(parcels.source), dtype=np.intp)

    def by_bounds(self, chosen: Indices) -> None:
        parcels, cpu_mix = self.parcels, self.parcels.mix[0]
        free = 1 - self.used / self.capacity
        # A member's ceiling is base + slope x the CPU's part of the mix.
        base, slope = 1 + self.bonus + free[1], free[0] - free[1]
        least_share = (parcels.mix * parcels.demand / self.capacity.max(axis=1)[:, None]).sum(axis=0) / 2
        # The highest of straight lines is convex, so chords between a few of its points lie above it.
        highest = np.interp(cpu_mix, _CPU_MIXES, (base + slope * _CPU_MIXES[:, None]).max(axis=1))
        hopeful = np.maximum(highest - least_share, MIN_SCORE) > parcels.needed
        hopeful &= (parcels.need <= self.room.max(axis=1)[:, None]).all(axis=0)
        chosen = chosen[hopeful[chosen]]
        by_mix = chosen[np.argsort(cpu_mix[chosen], kind="stable")]
        for start in range(0, len(by_mix), _PARCELS_AT_ONCE):
            chunk = by_mix[start : start + _PARCELS_AT_ONCE]
            ceiling = base + np.maximum(slope * cpu_mix[chunk[0]], slope * cpu_mix[chunk[-1]])
            self._widen(chunk, ceiling, least_share)

    def _widen(self, chunk: Indices, ceiling: Floats, least_share: Floats) -> None:
        order = np.argsort(-ceiling, kind="stable")
        start, stop = 0, _FIRST_MEMBERS
        while start < len(order):
            reach = np.maximum(ceiling[order[start]] - least_share[chunk], MIN_SCORE)
            chunk = chunk[reach > np.maximum(self.best[chunk], self.parcels.needed[chunk]) + _TIE]
            if not len(chunk):
                return
            self.score(chunk, np.sort(order[start:stop]))
            start, stop = stop, stop * 3

    def score(self, chunk: Indices, members: Indices) -> None:
        """Axes: resource, member, parcel."""
        parcels, slots = self.parcels, self.slots[members]
        demand, mix, need = (each.take(chunk, axis=1)[:, None] for each in (parcels.demand, parcels.mix, parcels.need))
        used, capacity, room = (each.take(members, axis=1)[..., None] for each in (self.used, self.capacity, self.room))
        scores = terms(demand, mix, used, capacity, self.bonus[members, None], 0.0).score
        scores *= (need <= room).all(axis=0) & (parcels.source[chunk] != slots[:, None])
        top = scores.max(axis=0)
        better = top > self.best[chunk]
        self.best[chunk[better]] = top[better]
        self.target[chunk[better]] = slots[scores[:, better].argmax(axis=0)]
