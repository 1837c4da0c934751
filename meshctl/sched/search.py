"""Finds the parcels that would gain from a move, without scoring every parcel on every member.

Leaving out crowding and the parcel's own share, a member's score is linear in the parcel's mix. So for parcels of
similar mix, its value at the two extreme mixes is a ceiling. Members are tried in order of ceiling, and a parcel
drops out as soon as no member left can beat both its best so far and the score that it needs.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from meshctl.sched.choice import choose
from meshctl.sched.filter import class_watts, conflicts, matches_labels
from meshctl.sched.fleet import Condition, Fleet, Floats, Indices
from meshctl.sched.movables import BUSY_MATTERS, DEMAND, NEED, Movable
from meshctl.sched.parcel import Parcel, Rules
from meshctl.sched.score import MIN_SCORE, prefer_bonus, size_and_mix, terms
from meshctl.sched.world import World

_PARCELS_AT_ONCE = 256
_FIRST_MEMBERS = 12
_ROUNDING = 1e-8


class Gain(NamedTuple):
    parcel: Parcel
    source: str
    target: str
    gain: float
    benefit: float


class _Rows(NamedTuple):
    demand: Floats
    mix: Floats
    need: Floats
    source: Indices
    needed: Floats  # the score that a target must beat


def gains(world: World, units: Iterable[list[Movable]], now: float) -> list[Gain]:
    """For each unit whose worst-placed replica would gain more than `min_gain`, its best move."""
    fleet = world.fleet
    if not (fleet.condition == Condition.OPEN).any():
        return []
    by_rules: dict[Rules, list[Movable]] = {}
    for unit in units:
        by_rules.setdefault(unit[0].parcel.rules, []).extend(unit)
    return [gain for rules, movables in by_rules.items() for gain in _gains_alike(world, rules, movables, now)]


def _gains_alike(world: World, rules: Rules, movables: list[Movable], now: float) -> Iterable[Gain]:
    fleet, min_gain = world.fleet, world.doc.policy.min_gain
    table = np.array([movable.figures for movable in movables])
    source = np.array([fleet.slot[movable.source] for movable in movables])
    demand, bonus = table[:, DEMAND], prefer_bonus(fleet, rules)
    size, mix = size_and_mix(fleet, demand)
    busy = fleet.busy[source] * table[:, BUSY_MATTERS]
    here = terms(demand, mix, fleet.used[source] - demand, fleet.capacity[source], bonus[source], busy).score
    rows = _Rows(demand, mix, table[:, NEED], source, here * (1 + min_gain) + _ROUNDING)
    best, target = _Search(fleet, rules, bonus, rows).run(_worst_placed(movables, here))
    found = np.flatnonzero(best > rows.needed)
    columns = (found, target[found], best[found], here[found], rows.needed[found], size[found])
    for row, slot, there, now_at, needed, bulk in zip(*(column.tolist() for column in columns), strict=True):
        movable, member = movables[row], fleet.names[slot]
        if world.may_conflict(movable.parcel) and member in conflicts(world, movable.parcel, now):
            choice = choose(world, movable.parcel, now, besides=movable.source)
            if choice.member is None or choice.score <= needed:
                continue
            member, there = choice.member, choice.score
        yield Gain(movable.parcel, movable.source, member, there / now_at - 1, round((there - now_at) * bulk, 12))


def _worst_placed(movables: list[Movable], here: Floats) -> Indices:
    """One row a unit. A unit's rows are adjacent, in order of index."""
    unit = np.cumsum([movable.first for movable in movables])
    if unit[-1] == len(movables):
        return np.arange(len(movables))
    order = np.lexsort((here, unit))
    return order[np.flatnonzero(np.diff(unit[order], prepend=0))]


class _Search:
    def __init__(self, fleet: Fleet, rules: Rules, bonus: Floats, rows: _Rows) -> None:
        self.rows = rows
        self.slots = np.flatnonzero((fleet.condition == Condition.OPEN) & matches_labels(fleet, rules))
        self.used, self.capacity, self.bonus = fleet.used[self.slots], fleet.capacity[self.slots], bonus[self.slots]
        self.room = np.maximum(fleet.room[self.slots], 0)
        if rules.watts_by_class:
            np.subtract(self.room, class_watts(fleet, rules)[self.slots], out=self.room, where=np.isfinite(self.room))
        self.best = np.zeros(len(rows.source))
        self.target = np.zeros(len(rows.source), dtype=np.intp)

    def run(self, chosen: Indices) -> tuple[Floats, Indices]:
        """Each row's best score and member. Exact wherever the score is above what the row needs."""
        if len(self.slots) > _FIRST_MEMBERS:
            by_mix = chosen[np.argsort(self.rows.mix[chosen, 0])]
            for start in range(0, len(by_mix), _PARCELS_AT_ONCE):
                self._widen(by_mix[start : start + _PARCELS_AT_ONCE])
        elif len(self.slots):
            self._try(chosen, np.arange(len(self.slots)))
        return self.best, self.target

    def _widen(self, chunk: Indices) -> None:
        rows = self.rows
        ceiling = 1 + self.bonus + ((1 - self.used / self.capacity) @ rows.mix[chunk[[0, -1]]].T).max(axis=1)
        order = np.argsort(-ceiling, kind="stable")
        least_share = (rows.mix[chunk] * rows.demand[chunk] / self.capacity.max(axis=0)).sum(axis=1) / 2
        can_fit = (rows.need[chunk] <= self.room.max(axis=0)).all(axis=1)
        start, stop = 0, _FIRST_MEMBERS
        while start < len(order):
            reach = np.maximum(ceiling[order[start]] - least_share, MIN_SCORE)
            hopeful = can_fit & (reach > np.maximum(self.best[chunk], rows.needed[chunk]) + _ROUNDING / 10)
            if not hopeful.any():
                return
            self._try(chunk[hopeful], np.sort(order[start:stop]))
            start, stop = stop, stop * 4

    def _try(self, chunk: Indices, members: Indices) -> None:
        rows, slots = self.rows, self.slots[members]
        demand, mix = rows.demand[chunk, None], rows.mix[chunk, None]
        scores = terms(demand, mix, self.used[members], self.capacity[members], self.bonus[members], 0.0).score
        allowed = rows.source[chunk, None] != slots
        for need, room in zip(rows.need[chunk].T, self.room[members].T, strict=True):
            allowed &= need[:, None] <= room
        scores *= allowed
        top = scores.max(axis=1)
        better = top > self.best[chunk]
        self.best[chunk[better]] = top[better]
        self.target[chunk[better]] = slots[scores.argmax(axis=1)[better]]
