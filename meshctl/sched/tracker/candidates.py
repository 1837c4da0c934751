"""Finds the replicas that would gain from a move, were no other instance in their way."""

from typing import NamedTuple

import numpy as np

from meshctl.model.policy import Policy
from meshctl.sched.score.filter import matches_labels
from meshctl.sched.score.terms import (
    BUSY_FACTOR,
    CLEARLY,
    CROWDED_ABOVE,
    STANDBY_MARGIN,
    home_pull,
    prefer_bonus,
    size_and_mix,
    terms,
)
from meshctl.sched.tracker.motives import LARGE_GAIN, Motive
from meshctl.sched.tracker.movables import Movables
from meshctl.sched.tracker.pruning import UnitReplicas, best_members
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.member_table import DISK, Flags, Floats, Indices, MemberTable
from meshctl.sched.view.unit_replica import Rules

# What uses no more gets its share of the CPU until a member is overloaded, and frees none by leaving.
IDLE_CORES = 0.1
# The gain from a busy member to an equal one that is free.
_OWNER_GAIN = 1 / BUSY_FACTOR - 1


class Candidates(NamedTuple):
    """For each unit whose worst-placed replica would gain enough, its best move."""

    row: Indices  # of the movables
    source: Indices  # slots in the table
    target: Indices
    here: Floats  # scores
    there: Floats
    size: Floats
    needed: Floats  # the rank that a target must beat
    unwelcome: Flags  # its member is busy, and it minds
    crowded: Flags
    prefers: Flags  # the target to the source

    @property
    def gain(self) -> Floats:
        return self.there / self.here - 1

    @property
    def benefit(self) -> Floats:
        return ((self.there - self.here) * self.size).round(12)

    @property
    def motive(self) -> Indices:
        """The values of Motive."""
        motive = np.full(len(self.row), Motive.BALANCE.value)
        motive[self.prefers] = Motive.PREFER.value
        motive[self.crowded & (self.gain > LARGE_GAIN)] = Motive.RELIEF.value
        motive[self.unwelcome] = Motive.OWNER.value
        return motive

    def take(self, positions: Indices) -> "Candidates":
        return Candidates._make(column[positions] for column in self)


NO_CANDIDATES = Candidates._make([np.empty(0, np.intp)] * 3 + [np.empty(0)] * 4 + [np.empty(0, bool)] * 3)


class _Alike(NamedTuple):
    """Rows that ask the same of a member, and how they fare where they are."""

    rules: Rules
    bonus: Floats  # by slot
    rows: Indices
    replicas: UnitReplicas
    here: Floats
    rank: Floats
    size: Floats
    unwelcome: Flags
    crowded: Flags


class Searcher:
    def __init__(self, movables: Movables) -> None:
        self._movables = movables
        self._searched: tuple[MemberTable, int, int] | None = None
        self._found = NO_CANDIDATES

    def everywhere(self, view: LeaderView) -> Candidates:
        """Scores again only if a member or a replica has changed. A new policy makes a new table."""
        state = (view.table, view.table.version, self._movables.version)
        if state != self._searched:
            self._searched, self._found = state, self.among(view, self._movables.all_rows())
        return self._found

    def among(self, view: LeaderView, rows: Indices) -> Candidates:
        if not len(rows) or not view.table.open.any():
            return NO_CANDIDATES
        used = _used_after_moves(view)
        placed = [self._score_in_place(view, used, group) for group in self._by_rules(rows)]
        found = [_gains(view, *each) for each in zip(placed, self._worst_placed(placed), strict=True)]
        if view.with_standbys:
            found = [self._favouring_standbys(view, *each) for each in zip(found, placed, strict=True)]
        return found[0] if len(found) == 1 else Candidates._make(map(np.concatenate, zip(*found, strict=True)))

    def _favouring_standbys(self, view: LeaderView, found: Candidates, alike: _Alike) -> Candidates:
        """As `choose` does, so that the hold is that of the move that will be made."""
        table, figures, bonus = view.table, self._movables.figures, alike.bonus
        slots = self._movables.standby_slots(table, found.row)
        if alike.rules.homing or slots.max(initial=-1) < 0:
            return found
        demand, need = figures.demand.take(found.row, axis=1), figures.need.take(found.row, axis=1)
        used, capacity = table.used.T.take(slots, axis=1), table.capacity.T.take(slots, axis=1)
        there = terms(demand, size_and_mix(table, demand)[1], used, capacity, bonus[slots], 0.0).score
        fits = (np.maximum(table.room.T.take(slots, axis=1), 0) >= need)[:DISK].all(axis=0)
        allowed = (slots >= 0) & fits & (table.open & matches_labels(table, alike.rules))[slots]
        goes = allowed & (there > np.maximum(found.needed, found.there - STANDBY_MARGIN))
        target = np.where(goes, slots, found.target)
        there = np.where(goes, there, found.there)
        return found._replace(target=target, there=there, prefers=bonus[target] > bonus[found.source])

    def _by_rules(self, rows: Indices) -> list[Indices]:
        rules = self._movables.figures.rules[rows]
        if not np.count_nonzero(rules != rules[0]):
            return [rows]
        order = np.argsort(rules, kind="stable")
        return np.split(rows[order], np.flatnonzero(np.diff(rules[order])) + 1)

    def _score_in_place(self, view: LeaderView, used: Floats, rows: Indices) -> _Alike:
        table, policy, figures = view.table, view.doc.policy, self._movables.figures
        rules, demand = self._movables.at[rows[0]].replica.rules, figures.demand.take(rows, axis=1)
        source = self._movables.source_slots(table, rows)
        bonus, (size, mix) = prefer_bonus(table, rules), size_and_mix(table, demand)
        used, capacity = used.T.take(source, axis=1), table.capacity.T.take(source, axis=1)
        unwelcome, crowded = (table.busy[source] > 0) & figures.minds_owner[rows], _crowded(demand, used / capacity)
        here = terms(demand, mix, used - demand, capacity, bonus[source], unwelcome.astype(float))
        rank = here.rank(home_pull(policy, rules, bonus[source]) * ~unwelcome) if rules.homing else here.score
        needed = _needed(policy, here.score, unwelcome, crowded, figures.has_job[rows]) + (rank - here.score)
        replicas = UnitReplicas(demand, mix, figures.need.take(rows, axis=1), source, needed)
        return _Alike(rules, bonus, rows, replicas, here.score, rank, size, unwelcome, crowded)

    def _worst_placed(self, placed: list[_Alike]) -> list[Indices]:
        """The positions in each group of one row a unit: one on a busy member, or else the lowest in rank.

        Across the groups: replicas of one unit can ask for different things, as while it is being resized."""
        figures, rows = self._movables.figures, np.concatenate([each.rows for each in placed])
        if not np.count_nonzero(index := figures.replica[rows]):
            return [np.arange(len(each.rows)) for each in placed]
        unit, is_worst = figures.unit[rows], np.zeros(len(rows), dtype=bool)
        rank, welcome = np.concatenate([e.rank for e in placed]), ~np.concatenate([e.unwelcome for e in placed])
        order = np.lexsort((index, rank, welcome, unit))
        is_worst[order[np.flatnonzero(np.diff(unit[order], prepend=-1))]] = True
        ends = np.cumsum([len(each.rows) for each in placed])
        return [np.flatnonzero(each) for each in np.split(is_worst, ends[:-1])]


def _used_after_moves(view: LeaderView) -> Floats:
    """The books count a move on both ends. Those that stay behind must not, or they would follow it and come back."""
    table, entries = view.table, view.books.entries
    used = table.used.copy(order="F") if view.doc.moves else table.used
    for move in view.doc.moves.values():
        for id in move.instances:
            if move.source in table.slot and (booking := entries.get(id, {}).get(move.source)):
                used[table.slot[move.source]] -= booking.amounts.demand
    return used


def _crowded(demand: Floats, use: Floats) -> Flags:
    (cores, _), (cpu_use, mem_use) = demand, use
    crowded: Flags = (mem_use > CROWDED_ABOVE) | (cpu_use > np.where(cores > IDLE_CORES, CROWDED_ABOVE, 1))
    return crowded


def _needed(policy: Policy, here: Floats, unwelcome: Flags, crowded: Flags, has_job: Flags) -> Floats:
    """The score that a target must beat. Any member will do for a guest, unless `min_gain` is set to keep it."""
    gain = np.full(len(unwelcome), policy.min_gain)
    gain[has_job] = np.where((crowded | unwelcome)[has_job], max(policy.min_gain, LARGE_GAIN), np.inf)
    if policy.min_gain < _OWNER_GAIN:
        gain[unwelcome] = -1
    needed: Floats = here * (1 + gain) + CLEARLY
    return needed


def _gains(view: LeaderView, alike: _Alike, chosen: Indices) -> Candidates:
    table, replicas, bonus = view.table, alike.replicas, alike.bonus
    rank, target = best_members(table, alike.rules, home_pull(view.doc.policy, alike.rules, bonus), replicas, chosen)
    there = rank
    if alike.rules.homing:
        used, capacity = table.used.T.take(target, axis=1), table.capacity.T.take(target, axis=1)
        there = terms(replicas.demand, replicas.mix, used, capacity, bonus[target], 0.0).score
    found = Candidates(
        row=alike.rows,
        source=replicas.source,
        target=target,
        here=alike.here,
        there=there,
        size=alike.size,
        needed=replicas.needed,
        unwelcome=alike.unwelcome,
        crowded=alike.crowded,
        prefers=bonus[target] > bonus[replicas.source],
    )
    return found.take(np.flatnonzero(rank > replicas.needed))
