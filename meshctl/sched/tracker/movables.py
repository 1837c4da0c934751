"""The replicas that the leader may move by itself, as the rows of arrays that are updated by the change."""

from typing import NamedTuple

import numpy as np

from meshctl.model.spec import Spec
from meshctl.sched.moves.residents import needed_replicas
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.holds import Holds
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.member_table import Flags, Floats, Indices, MemberTable, Need, need_of
from meshctl.sched.view.unit_replica import Rules, UnitReplica, replica_of
from meshctl.sched.view.units import anchor_of, why_immovable

_NONE = -1


class Figures(NamedTuple):
    """The rows are the last axis of each."""

    demand: Floats  # cores, bytes
    need: Floats
    minds_owner: Flags
    has_job: Flags
    may_conflict: Flags
    moved_at: Floats
    backoff_until: Floats
    replica: Indices  # its index
    source: Indices  # a number for each member
    standby: Indices  # the same number for one that has its state, or _NONE
    rules: Indices  # a number for each distinct Rules
    unit: Indices  # the row of the unit's first replica; _NONE where a row is free

    @classmethod
    def free(cls, count: int) -> "Figures":
        vectors = (np.zeros((length, count)) for length in (2, len(Need._fields)))
        kinds = (bool, bool, bool, float, float, *[np.intp] * 5)
        return cls._make([*vectors, *(np.full(count, _NONE, kind) for kind in kinds)])


class Movable(NamedTuple):
    replica: UnitReplica
    source: str


def why_fixed(view: LeaderView, anchor: str, *, as_a_group: bool = False) -> str | None:
    """Why the leader never moves this unit by itself."""
    programs, unit = view.doc.programs, view.unit(anchor)
    if programs[anchor].spec.lockstep and not as_a_group:
        return "it is a lockstep group, which changes members only by a re-form"
    if programs[anchor].spec.pin:
        return "it is pinned"
    if immovable := why_immovable(view.doc, unit, it=anchor):
        return immovable
    for name in unit:
        if setting := _fixing_setting(programs[name].spec):
            return f"{'it' if name == anchor else name} has {setting}"
    return None


def _fixing_setting(spec: Spec) -> str | None:
    if spec.replicas == "all":
        return 'replicas = "all"'
    return None if spec.rebalance else "rebalance = false"


class Movables:
    def __init__(self) -> None:
        self.figures = Figures.free(0)
        self.holds = Holds()
        self.at: dict[int, Movable] = {}  # by row
        self.rows: dict[str, list[int]] = {}  # by anchor, in order of index
        self.version = 0  # rises with each change
        self._free: list[int] = []
        self._source_numbers: dict[str, int] = {}
        self._rules_numbers: dict[Rules, int] = {}
        self._mem_overcommit = 1.0

    def of(self, anchor: str) -> list[Movable]:
        return [self.at[row] for row in self.rows.get(anchor, ())]

    def all_rows(self) -> Indices:
        return np.flatnonzero(self.figures.unit != _NONE)

    def source_slots(self, table: MemberTable, rows: Indices) -> Indices:
        return self._slots(table)[self.figures.source[rows]]

    def standby_slots(self, table: MemberTable, rows: Indices) -> Indices:
        """Negative for a row that has none."""
        numbers = self.figures.standby[rows]
        return self._slots(table)[numbers] if numbers.max(initial=_NONE) > _NONE else numbers

    def _slots(self, table: MemberTable) -> Indices:
        return np.array([*(table.slot.get(name, _NONE) for name in self._source_numbers), _NONE], dtype=np.intp)

    def _number_of(self, member: str) -> int:
        return self._source_numbers.setdefault(member, len(self._source_numbers))

    def refresh(self, view: LeaderView) -> None:
        doc = view.doc
        if doc.policy.mem_overcommit != self._mem_overcommit:
            self._mem_overcommit = doc.policy.mem_overcommit
            view.reshaped.update(self.rows)
        anchors = {anchor_of(doc, name) for name in view.reshaped}
        # Sorted, so that the rows do not depend on the order of the changes.
        for name in sorted(anchors | view.reshaped):
            unit = _replicas(view, name) if name in anchors else []
            if unit or name in self.rows:
                self._store(view, name, unit)
        for anchor in {anchor_of(doc, name) for name in view.remeasured} - anchors:
            self._remeasure(view, anchor)
        view.reshaped.clear()
        view.remeasured.clear()

    def _remeasure(self, view: LeaderView, anchor: str) -> None:
        """Most changes are of this kind, and leave the other figures as they are."""
        for row in self.rows.get(anchor, ()):
            old, source = self.at[row]
            self._measure(row, Movable(replica_of(view.doc, anchor, old.programs, old.index), source))
            self.version += 1

    def _measure(self, row: int, movable: Movable) -> None:
        self.at[row] = movable
        self.figures.demand[:, row] = movable.replica.demand
        self.figures.need[:, row] = need_of(movable.replica.amounts, self._mem_overcommit)

    def _store(self, view: LeaderView, anchor: str, unit: list[Movable]) -> None:
        self.version += 1
        rows = self.rows.pop(anchor, [])
        if len(rows) != len(unit):
            for row in rows:
                self._give_back(row)
            rows = [self._take_row() for _ in unit]
        if not unit:
            return
        self.rows[anchor] = rows
        doc, figures, programs = view.doc, self.figures, unit[0].replica.programs
        moved_at, backoff_until = timers.last_moved_at(doc, programs), timers.backoff_until(doc, programs)
        for row, movable in zip(rows, unit, strict=True):
            self._measure(row, movable)
            replica, source = movable
            figures.minds_owner[row] = replica.minds_owner
            figures.has_job[row] = not view.jobs.isdisjoint(programs)
            figures.may_conflict[row] = view.may_conflict(replica) or (figures.has_job[row] and bool(view.shunned()))
            figures.moved_at[row], figures.backoff_until[row] = moved_at, backoff_until
            figures.replica[row], figures.unit[row] = replica.index, rows[0]
            figures.source[row] = self._number_of(source)
            figures.standby[row] = self._number_of(replica.standbys[0]) if replica.standbys else _NONE
            figures.rules[row] = self._rules_numbers.setdefault(replica.rules, len(self._rules_numbers))

    def _take_row(self) -> int:
        if not self._free:
            count = len(self.figures.unit)
            pairs = zip(self.figures, Figures.free(count + 16), strict=True)
            self.figures = Figures._make(np.concatenate(pair, axis=-1) for pair in pairs)
            self.holds.grow_to(len(self.figures.unit))
            self._free = list(range(len(self.figures.unit) - 1, count - 1, -1))
        return self._free.pop()

    def _give_back(self, row: int) -> None:
        self.figures.unit[row] = _NONE
        self.holds.end(row)
        del self.at[row]
        self._free.append(row)


def _replicas(view: LeaderView, anchor: str) -> list[Movable]:
    doc = view.doc
    if anchor not in doc.programs or why_fixed(view, anchor):
        return []
    programs, found = view.unit(anchor), []
    needed = needed_replicas(doc, programs)
    for index, instance in sorted(doc.replicas_of(anchor).items()):
        if instance.ident in doc.move_of:
            return []
        source = None if index in needed else instance.holder
        if source in doc.members and doc.is_up(source) and _runs_whole(view, programs, index, source):
            found.append(Movable(replica_of(doc, anchor, programs, index), source))
    return found


def _runs_whole(view: LeaderView, programs: tuple[str, ...], index: int, member: str) -> bool:
    """All of it is on the member, and some of it runs."""
    doc, runs = view.doc, False
    for name in programs:
        instance = doc.replicas_of(name).get(index)
        if instance is None or instance.holder != member or instance.missing or instance.ident in doc.move_of:
            return False
        runs = runs or (instance.reservation is not None and instance.wanted(doc.programs[name]))
    return runs
