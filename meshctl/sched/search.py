"""Finds the parcels that would gain from a move."""

from typing import NamedTuple

import numpy as np

from meshctl.sched.bounded import Parcels, best_members
from meshctl.sched.choice import choose
from meshctl.sched.filter import conflicts
from meshctl.sched.fleet import Flags, Fleet, Floats, Indices
from meshctl.sched.movables import DEMAND, INDEX, MAY_CONFLICT, MINDS_OWNER, NEED, RULES, UNIT, Movables
from meshctl.sched.parcel import Rules
from meshctl.sched.score import prefer_bonus, size_and_mix, terms
from meshctl.sched.world import World

# Scores are rounded, so one must pass the mark by more than that.
_CLEARLY = 1e-8


class Gains(NamedTuple):
    """For each unit whose worst-placed replica would gain more than `min_gain`, its best move."""

    row: Indices  # of the movables
    source: Indices  # slots in the fleet
    target: Indices
    here: Floats  # scores
    there: Floats
    size: Floats

    @property
    def gain(self) -> Floats:
        return self.there / self.here - 1

    @property
    def benefit(self) -> Floats:
        return ((self.there - self.here) * self.size).round(12)

    def take(self, positions: Indices) -> "Gains":
        return Gains._make(column[positions] for column in self)


_NO_INDICES, _NO_FLOATS = np.empty(0, dtype=np.intp), np.empty(0)
NO_GAINS = Gains(_NO_INDICES, _NO_INDICES, _NO_INDICES, _NO_FLOATS, _NO_FLOATS, _NO_FLOATS)


class _Alike(NamedTuple):
    """Rows that ask the same of a member, with their scores where they are."""

    rules: Rules
    rows: Indices
    parcels: Parcels
    here: Floats
    size: Floats


class Searcher:
    def __init__(self, movables: Movables) -> None:
        self._movables = movables
        self._searched: tuple[Fleet, int, int] | None = None
        self._found = NO_GAINS

    def everywhere(self, world: World, now: float) -> Gains:
        """Scores again only if a member or a parcel has changed. A new policy makes a new fleet."""
        state = (world.fleet, world.fleet.version, self._movables.version)
        if state != self._searched:
            self._searched, self._found = state, self._score(world, self._movables.all_rows())
        return self._without_conflicts(world, self._found, now)

    def among(self, world: World, rows: Indices, now: float) -> Gains:
        return self._without_conflicts(world, self._score(world, rows), now)

    def _score(self, world: World, rows: Indices) -> Gains:
        if not len(rows) or not world.fleet.open.any():
            return NO_GAINS
        rules, source = self._movables.figures[RULES, rows], self._movables.source_slots(world.fleet, rows)
        order = np.argsort(rules, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(rules[order])) + 1)
        placed = [self._score_in_place(world, rows[group], source[group]) for group in groups]
        # Across the groups: while a unit is being resized, its replicas ask for different things.
        is_worst = self._worst_placed(rows[order], np.concatenate([each.here for each in placed]))
        chosen = np.split(is_worst, np.cumsum([len(group) for group in groups[:-1]], dtype=np.intp))
        found = [_gains(world, each, np.flatnonzero(worst)) for each, worst in zip(placed, chosen, strict=True)]
        return Gains._make(map(np.concatenate, zip(*found, strict=True)))

    def _score_in_place(self, world: World, rows: Indices, source: Indices) -> _Alike:
        fleet, rules = world.fleet, self._movables.at[rows[0]].parcel.rules
        figures = self._movables.figures.take(rows, axis=1)
        demand, bonus = figures[DEMAND], prefer_bonus(fleet, rules)
        size, mix = size_and_mix(fleet, demand)
        used, capacity = fleet.used.T.take(source, axis=1), fleet.capacity.T.take(source, axis=1)
        here = terms(
            demand, mix, used - demand, capacity, bonus[source], fleet.busy[source] * figures[MINDS_OWNER]
        ).score
        return _Alike(rules, rows, Parcels(demand, mix, figures[NEED], source, _needed(world, here)), here, size)

    def _worst_placed(self, rows: Indices, here: Floats) -> Flags:
        """True for one row a unit."""
        index = self._movables.figures[INDEX].take(rows)
        if not index.any():
            return np.ones(len(rows), dtype=bool)
        unit, is_worst = self._movables.figures[UNIT].take(rows), np.zeros(len(rows), dtype=bool)
        order = np.lexsort((index, here, unit))
        is_worst[order[np.flatnonzero(np.diff(unit[order], prepend=-1))]] = True
        return is_worst

    def _without_conflicts(self, world: World, found: Gains, now: float) -> Gains:
        """Other instances rule out few members, so they are looked at only for the member that won."""
        doubtful = np.flatnonzero(self._movables.figures[MAY_CONFLICT, found.row])
        if not len(doubtful):
            return found
        fleet, found = world.fleet, found._replace(target=found.target.copy(), there=found.there.copy())
        for position in doubtful.tolist():
            parcel, source = self._movables.at[found.row[position]]
            if fleet.names[found.target[position]] in conflicts(world, parcel, now):
                choice = choose(world, parcel, now, besides=source)
                found.target[position], found.there[position] = fleet.slot[choice.member or source], choice.score
        return found.take(np.flatnonzero(found.there > _needed(world, found.here)))


def _needed(world: World, here: Floats) -> Floats:
    return here * (1 + world.doc.policy.min_gain) + _CLEARLY


def _gains(world: World, alike: _Alike, chosen: Indices) -> Gains:
    rules, rows, parcels, here, size = alike
    there, target = best_members(world.fleet, rules, parcels, chosen)
    return Gains(rows, parcels.source, target, here, there, size).take(np.flatnonzero(there > parcels.needed))
