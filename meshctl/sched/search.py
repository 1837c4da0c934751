"""Finds the parcels that would gain from a move."""

from typing import NamedTuple

import numpy as np

from meshctl.sched.bounded import Parcels, best_members
from meshctl.sched.choice import choose
from meshctl.sched.filter import conflicts
from meshctl.sched.fleet import Fleet, Floats, Indices
from meshctl.sched.movables import DEMAND, INDEX, MAY_CONFLICT, MINDS_OWNER, NEED, RULES, UNIT, Movables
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
        found = [self._score_alike(world, rows[group], source[group]) for group in groups]
        return Gains._make(map(np.concatenate, zip(*found, strict=True)))

    def _score_alike(self, world: World, rows: Indices, source: Indices) -> Gains:
        """These rows ask the same of a member's labels."""
        fleet, rules = world.fleet, self._movables.at[rows[0]].parcel.rules
        figures = self._movables.figures.take(rows, axis=1)
        demand, bonus = figures[DEMAND], prefer_bonus(fleet, rules)
        size, mix = size_and_mix(fleet, demand)
        used, capacity = fleet.used.T.take(source, axis=1), fleet.capacity.T.take(source, axis=1)
        here = terms(
            demand, mix, used - demand, capacity, bonus[source], fleet.busy[source] * figures[MINDS_OWNER]
        ).score
        parcels = Parcels(demand, mix, figures[NEED], source, _needed(world, here))
        there, target = best_members(fleet, rules, parcels, _worst_placed(figures, here))
        return Gains(rows, source, target, here, there, size).take(np.flatnonzero(there > parcels.needed))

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


def _worst_placed(figures: Floats, here: Floats) -> Indices:
    """One position a unit."""
    unit = figures[UNIT]
    if not figures[INDEX].any():
        return np.arange(len(unit))
    order = np.lexsort((figures[INDEX], here, unit))
    return order[np.flatnonzero(np.diff(unit[order], prepend=-1))]
