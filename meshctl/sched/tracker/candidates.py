"""Finds the replicas that would gain from a move."""

from typing import NamedTuple

import numpy as np

from meshctl.sched.score.best_member import choose
from meshctl.sched.score.filter import conflicts
from meshctl.sched.score.terms import CLEARLY, prefer_bonus, size_and_mix, terms
from meshctl.sched.tracker.movables import Movables
from meshctl.sched.tracker.pruning import UnitReplicas, best_members
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.member_table import Flags, Floats, Indices, MemberTable
from meshctl.sched.view.unit_replica import Rules


class Candidates(NamedTuple):
    """For each unit whose worst-placed replica would gain more than `min_gain`, its best move."""

    row: Indices  # of the movables
    source: Indices  # slots in the table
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

    def take(self, positions: Indices) -> "Candidates":
        return Candidates._make(column[positions] for column in self)


_NO_INDICES, _NO_FLOATS = np.empty(0, dtype=np.intp), np.empty(0)
NO_CANDIDATES = Candidates(_NO_INDICES, _NO_INDICES, _NO_INDICES, _NO_FLOATS, _NO_FLOATS, _NO_FLOATS)


class _Alike(NamedTuple):
    """Rows that ask the same of a member, with their scores where they are."""

    rules: Rules
    rows: Indices
    replicas: UnitReplicas
    here: Floats
    size: Floats


class Searcher:
    def __init__(self, movables: Movables) -> None:
        self._movables = movables
        self._searched: tuple[MemberTable, int, int] | None = None
        self._found = NO_CANDIDATES

    def everywhere(self, view: LeaderView, now: float) -> Candidates:
        """Scores again only if a member or a replica has changed. A new policy makes a new table."""
        state = (view.table, view.table.version, self._movables.version)
        if state != self._searched:
            self._searched, self._found = state, self._score(view, self._movables.all_rows())
        return self._without_conflicts(view, self._found, now)

    def among(self, view: LeaderView, rows: Indices, now: float) -> Candidates:
        return self._without_conflicts(view, self._score(view, rows), now)

    def _score(self, view: LeaderView, rows: Indices) -> Candidates:
        if not len(rows) or not view.table.open.any():
            return NO_CANDIDATES
        rules, source = self._movables.column("rules", rows), self._movables.source_slots(view.table, rows)
        order = np.argsort(rules, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(rules[order])) + 1)
        placed = [self._score_in_place(view, rows[group], source[group]) for group in groups]
        # Across the groups: while a unit is being resized, its replicas ask for different things.
        is_worst = self._worst_placed(rows[order], np.concatenate([each.here for each in placed]))
        chosen = np.split(is_worst, np.cumsum([len(group) for group in groups[:-1]], dtype=np.intp))
        found = [_gains(view, each, np.flatnonzero(worst)) for each, worst in zip(placed, chosen, strict=True)]
        return Candidates._make(map(np.concatenate, zip(*found, strict=True)))

    def _score_in_place(self, view: LeaderView, rows: Indices, source: Indices) -> _Alike:
        table, rules = view.table, self._movables.at[rows[0]].replica.rules
        column = self._movables.column
        demand, bonus = column("demand", rows), prefer_bonus(table, rules)
        size, mix = size_and_mix(table, demand)
        used, capacity = table.used.T.take(source, axis=1), table.capacity.T.take(source, axis=1)
        here = terms(
            demand, mix, used - demand, capacity, bonus[source], table.busy[source] * column("minds_owner", rows)
        ).score
        return _Alike(
            rules, rows, UnitReplicas(demand, mix, column("need", rows), source, _needed(view, here)), here, size
        )

    def _worst_placed(self, rows: Indices, here: Floats) -> Flags:
        """True for one row a unit."""
        index = self._movables.column("index", rows)
        if not index.any():
            return np.ones(len(rows), dtype=bool)
        unit, is_worst = self._movables.column("unit", rows), np.zeros(len(rows), dtype=bool)
        order = np.lexsort((index, here, unit))
        is_worst[order[np.flatnonzero(np.diff(unit[order], prepend=-1))]] = True
        return is_worst

    def _without_conflicts(self, view: LeaderView, found: Candidates, now: float) -> Candidates:
        """Other instances rule out few members, so they are looked at only for the member that won."""
        doubtful = np.flatnonzero(self._movables.column("may_conflict", found.row))
        if not len(doubtful):
            return found
        table, found = view.table, found._replace(target=found.target.copy(), there=found.there.copy())
        for position in doubtful.tolist():
            replica, source = self._movables.at[found.row[position]]
            if table.names[found.target[position]] in conflicts(view, replica, now):
                choice = choose(view, replica, now, besides=source)
                found.target[position], found.there[position] = table.slot[choice.member or source], choice.score
        return found.take(np.flatnonzero(found.there > _needed(view, found.here)))


def _needed(view: LeaderView, here: Floats) -> Floats:
    return here * (1 + view.doc.policy.min_gain) + CLEARLY


def _gains(view: LeaderView, alike: _Alike, chosen: Indices) -> Candidates:
    rules, rows, replicas, here, size = alike
    there, target = best_members(view.table, rules, replicas, chosen)
    return Candidates(rows, replicas.source, target, here, there, size).take(np.flatnonzero(there > replicas.needed))
