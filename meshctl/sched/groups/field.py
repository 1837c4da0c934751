"""The members that a group is chosen from, and the best set among them.

A set is worth the sum of its members' scores, less the further apart its two furthest members are: ranks in lockstep
all wait for the slowest link. The field has a bounded size, so neither measuring nor choosing grows with the mesh.
"""

from collections.abc import Collection, Iterable
from itertools import chain, repeat

import numpy as np

from meshctl.model.groups import UNKNOWN_RTT_S
from meshctl.sched.groups.gang import Gang
from meshctl.sched.moves.residents import residents_of
from meshctl.sched.score.filter import rejections, summary
from meshctl.sched.score.terms import DECIMALS, replica_terms
from meshctl.sched.tick import Tick
from meshctl.sched.view.member_table import Flags, Floats
from meshctl.sched.view.unit_replica import UnitReplica, replica_of

EXTRA_CANDIDATES = 24
HALVING_RTT_S = 0.02  # a set whose furthest pair is this far apart is worth half
_NO_FIGURES: dict[str, float] = {}


def rank_replicas(tick: Tick, gang: Gang, indices: Iterable[int]) -> dict[int, UnitReplica]:
    """Each rank with what is colocated with it: on its member, or like it on none."""
    doc, residents, replicas = tick.doc, residents_of(tick.view, gang.name), {}
    for index in indices:
        if rank := gang.ranks.get(index):
            programs = residents[index, rank.holder or ""].programs
        else:
            placed = {name for each in residents.values() if each.index == index for name in each.programs}
            programs = [name for name in tick.view.unit(gang.name) if name not in placed]
        replicas[index] = replica_of(doc, gang.name, programs, index)
    return replicas


class Field:
    def __init__(self, tick: Tick, gang: Gang, favourites: Collection[str] = (), *, thorough: bool = True) -> None:
        """`favourites` are taken in as long as they pass the filter, however they score. Ranks differ in their use
        and their state; unless `thorough`, a spare passes the filter for one, and not surely for all."""
        view, table = tick.view, tick.view.table
        first = next(iter(gang.ranks), 0)
        self._tick, self.replica = tick, replica_of(tick.doc, gang.name, view.unit(gang.name), first, resized=True)
        self.rejections = rejections(view, self.replica, tick.now)
        if thorough and gang.ranks:
            for replica in rank_replicas(tick, gang, range(gang.program.spec.group_size)).values():
                np.copyto(self.rejections, rejections(view, replica, tick.now), where=self.rejections == 0)
        ids = [id for index in gang.ranks for id in self.replica._replace(index=index).ids]
        scores = replica_terms(view, self.replica, ids).score
        held = sorted({table.slot[member] for member in gang.holders if member in table.slot})
        self.rejections[held] = 0
        allowed = self.rejections == 0
        allowed[held] = False
        open_slots = np.flatnonzero(allowed)
        best = open_slots[np.argsort(-scores[open_slots], kind="stable")]
        spares = best[: gang.program.spec.group_size + EXTRA_CANDIDATES].tolist()
        spares += [slot for m in favourites if (slot := table.slot.get(m, -1)) >= 0 and allowed[slot]]
        slots = list(dict.fromkeys([*held, *spares]))  # a tie goes to a holder, and then by name
        self.names = [table.names[slot] for slot in slots]
        self.spares = self.names[len(held) :]
        self._position = {name: position for position, name in enumerate(self.names)}
        self._scores, self._round_trips = scores[slots], self._measured()

    def why_no_more(self) -> str:
        return summary(self._tick.view.table, self.rejections) if self.rejections.any() else "the mesh has no other"

    def is_measured(self, asked: Collection[str]) -> bool:
        records, names = self._tick.doc.round_trips, self._position.keys() & asked
        return all(name in records and names - records[name].seconds.keys() <= {name} for name in names)

    def has(self, members: Collection[str]) -> bool:
        return all(member in self._position for member in members)

    def worth(self, members: Collection[str]) -> float:
        at = [self._position[member] for member in members if member in self._position]
        return float(_worth(self._scores[at].sum(), self._round_trips[at][:, at].max(initial=0)))

    def most_worth(self, size: int) -> float:
        """No set of this size is worth more; much cheaper than `best`."""
        spread = np.sort(self._round_trips, axis=1)[:, size - 1].min()
        return float(_worth(np.sort(self._scores)[-size:].sum(), spread))

    def best(self, size: int, staying: Collection[str], barred: Collection[str]) -> list[str]:
        """Grown from `staying`; without any, from each member in turn."""
        taken = self._flags(staying)[None] if staying else np.eye(len(self.names), dtype=bool)[~self._flags(barred)]
        rows, closed = np.arange(len(taken)), self._flags(barred)
        total = taken @ self._scores
        furthest = self._round_trips[taken[0]].max(axis=0, initial=0)[None] if staying else self._round_trips[~closed]
        spread = (furthest * taken).max(axis=1)
        for _ in range(size - max(len(staying), 1)):
            worth = _worth(total[:, None] + self._scores, np.maximum(furthest, spread[:, None]))
            picked = np.where(taken | closed, -1, worth).argmax(axis=1)
            taken[rows, picked], total = True, total + self._scores[picked]
            spread = np.maximum(spread, furthest[rows, picked])
            furthest = np.maximum(furthest, self._round_trips[picked])
        best = np.flatnonzero(taken[_worth(total, spread).round(DECIMALS).argmax()])
        return sorted({*staying, *(self.names[at] for at in best.tolist())})

    def _flags(self, members: Collection[str]) -> Flags:
        flags = np.zeros(len(self.names), dtype=bool)
        flags[[self._position[member] for member in members if member in self._position]] = True
        return flags

    def _measured(self) -> Floats:
        """The worse of the two directions."""
        records, count = self._tick.doc.round_trips, len(self.names)
        known = (records[name].seconds if name in records else _NO_FIGURES for name in self.names)
        figures = chain.from_iterable(map(each.get, self.names, repeat(-1.0)) for each in known)
        seconds: Floats = np.fromiter(figures, float, count * count).reshape(count, count)
        np.maximum(seconds, seconds.T.copy(), out=seconds)
        seconds[seconds < 0] = UNKNOWN_RTT_S
        np.fill_diagonal(seconds, 0)
        return seconds


def _worth(total: Floats, spread: Floats) -> Floats:
    return total / (1 + spread / HALVING_RTT_S)
