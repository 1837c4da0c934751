"""Each replica's best member, without scoring every replica on every member.

Leaving out crowding and the replica's own share, a member's score is linear in the replica's mix. So for replicas of
similar mix, its value at the two extreme mixes is a ceiling. Members are tried in order of ceiling, and a replica
drops out as soon as no member left can beat both its best so far and the score that it needs.
"""

from typing import NamedTuple

import numpy as np

from meshctl.sched.score.filter import class_watts, matches_labels
from meshctl.sched.score.terms import DECIMALS, above_zero, prefer_bonus, terms
from meshctl.sched.view.member_table import Floats, Indices, MemberTable
from meshctl.sched.view.unit_replica import Rules

_REPLICAS_AT_ONCE = 512
_FIRST_MEMBERS = 4
# Up to this many pairs, bounds cost more than they save.
_FEW_PAIRS = 4096
_CPU_MIXES = np.linspace(0, 1, 17)
# A score this little above another rounds to the same.
_TIE = 0.4 * 10.0**-DECIMALS


class UnitReplicas(NamedTuple):
    """One column a replica."""

    demand: Floats
    mix: Floats
    need: Floats
    source: Indices
    needed: Floats  # the rank that a target must beat


def best_members(
    table: MemberTable, rules: Rules, pull: Floats, replicas: UnitReplicas, chosen: Indices
) -> tuple[Floats, Indices]:
    """The chosen replicas' best ranks and slots. Exact wherever the rank is above what the replica needs."""
    search = _Search(table, rules, pull, replicas)
    if len(search.slots) * len(chosen) > _FEW_PAIRS:
        search.by_bounds(chosen)
    elif len(search.slots):
        search.score(chosen, np.arange(len(search.slots)))
    return search.best, search.target


class _Search:
    def __init__(self, table: MemberTable, rules: Rules, pull: Floats, replicas: UnitReplicas) -> None:
        self.replicas = replicas
        self.slots = slots = np.flatnonzero(table.open & matches_labels(table, rules))
        self.used, self.capacity = table.used.T.take(slots, axis=1), table.capacity.T.take(slots, axis=1)
        self.bonus = prefer_bonus(table, rules)[slots]
        self.pull = pull[slots] if rules.homing else None
        self.room = np.maximum(table.room.T.take(slots, axis=1), 0)
        if rules.watts_by_class:
            np.subtract(self.room, class_watts(table, rules)[slots].T, out=self.room, where=np.isfinite(self.room))
        self.best = np.zeros(len(replicas.source))
        self.target = np.zeros(len(replicas.source), dtype=np.intp)

    def by_bounds(self, chosen: Indices) -> None:
        replicas, cpu_mix = self.replicas, self.replicas.mix[0]
        free = 1 - self.used / self.capacity
        # A member's ceiling is base + slope x the CPU's part of the mix.
        base, slope = 1 + self.bonus + free[1], free[0] - free[1]
        if self.pull is not None:
            base += self.pull
        least_share = (replicas.mix * replicas.demand / self.capacity.max(axis=1)[:, None]).sum(axis=0) / 2
        # The highest of straight lines is convex, so chords between a few of its points lie above it.
        highest = np.interp(cpu_mix, _CPU_MIXES, (base + slope * _CPU_MIXES[:, None]).max(axis=1))
        hopeful = above_zero(highest - least_share) > replicas.needed
        hopeful &= (replicas.need <= self.room.max(axis=1)[:, None]).all(axis=0)
        chosen = chosen[hopeful[chosen]]
        by_mix = chosen[np.argsort(cpu_mix[chosen], kind="stable")]
        for start in range(0, len(by_mix), _REPLICAS_AT_ONCE):
            chunk = by_mix[start : start + _REPLICAS_AT_ONCE]
            ceiling = base + np.maximum(slope * cpu_mix[chunk[0]], slope * cpu_mix[chunk[-1]])
            self._widen(chunk, ceiling, least_share)

    def _widen(self, chunk: Indices, ceiling: Floats, least_share: Floats) -> None:
        order = np.argsort(-ceiling, kind="stable")
        start, stop = 0, _FIRST_MEMBERS
        while start < len(order):
            reach = above_zero(ceiling[order[start]] - least_share[chunk])
            chunk = chunk[reach > np.maximum(self.best[chunk], self.replicas.needed[chunk]) + _TIE]
            if not len(chunk):
                return
            self.score(chunk, np.sort(order[start:stop]))
            start, stop = stop, stop * 3

    def score(self, chunk: Indices, members: Indices) -> None:
        """Axes: resource, member, replica."""
        replicas, slots = self.replicas, self.slots[members]
        demand, mix, need = (
            each.take(chunk, axis=1)[:, None] for each in (replicas.demand, replicas.mix, replicas.need)
        )
        used, capacity, room = (each.take(members, axis=1)[..., None] for each in (self.used, self.capacity, self.room))
        found = terms(demand, mix, used, capacity, self.bonus[members, None], 0.0)
        scores = found.score if self.pull is None else found.rank(self.pull[members, None])
        scores *= (need <= room).all(axis=0) & (replicas.source[chunk] != slots[:, None])
        top = scores.max(axis=0)
        better = top > self.best[chunk]
        self.best[chunk[better]] = top[better]
        self.target[chunk[better]] = slots[scores[:, better].argmax(axis=0)]
