"""The leader's view: the document, and all that is derived from it, updated by the change."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.hardware import Allocation
from meshctl.model.leading import Control, PauseTimer
from meshctl.model.members import Alive, Failing, Load, Marks, Member, Report, Standing
from meshctl.model.moves import Move
from meshctl.model.programs import Instance, Program, ProgramHistory, Reservation, program_of
from meshctl.model.record import Record
from meshctl.model.roles import Grant
from meshctl.model.standbys import Standby
from meshctl.sched.hardware.allotting import Lack, allot
from meshctl.sched.view.books import MIN_DEMAND_MILLICORES, Booking, Books
from meshctl.sched.view.lines import Lines
from meshctl.sched.view.member_table import MemberTable
from meshctl.sched.view.unit_replica import UnitReplica
from meshctl.sched.view.units import anchor_of, unit_of

_NO_HISTORY = ProgramHistory("")
_OF_A_MEMBER = {kind.TABLE for kind in (Member, Alive, Marks, Standing, Load, Report)}


class Turn(NamedTuple):
    """Sorts units: by priority, by the cores that their user has, by when they were applied or started, by name."""

    rank: int
    millicores: int  # all admins count as one user; without roles it is 0
    revision: int
    task: int
    anchor: str


class Keep(NamedTuple):
    turn: Turn  # of the unit that a member is kept for
    firmly: bool


class LeaderView:
    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.doc = Document()
        self.unsettled: set[str] = set()  # programs that may need placing, admitting or a forced move
        self.reshaped: set[str] = set()  # programs whose replicas may have changed
        self.remeasured: set[str] = set()  # programs of which only the use has
        self.restated: set[str] = set()  # members whose standing may have changed
        self.explained: set[str] = set()  # programs whose history holds a reason
        self.everywhere: set[str] = set()  # programs with `replicas = "all"`
        self.lockstep: set[str] = set()
        self.jobs: set[str] = set()
        self.with_standbys: set[str] = set()  # programs that ask for any, or may still have some
        self.lines = Lines(self.doc)
        self.kept: dict[str, Keep] = {}  # by member; made anew in each tick
        self.avoided_by: defaultdict[str, set[str]] = defaultdict(set)
        self.silent: set[str] = set()  # members whose load is stale
        self.version = 0  # rises with each change that bears on where a program fits, other than in load
        self._books = Books()
        self._millicores: Counter[str | None] | None = None  # reserved, by user
        self._table: MemberTable | None = None
        self._units: dict[str, tuple[str, ...]] = {}
        self._to_rebook: set[str] = set()
        self._to_refresh: set[str] = set()
        for change in changes:
            self.apply(change)

    @property
    def books(self) -> Books:
        while self._to_rebook:
            self._to_refresh |= self._books.update(self.doc, self._to_rebook.pop())
        return self._books

    @property
    def table(self) -> MemberTable:
        books = self.books
        if self._table is None:
            self._table = MemberTable(self.doc, books, self.silent)
        elif self._to_refresh:
            self._table.refresh(self._to_refresh)
        self._to_refresh.clear()
        return self._table

    def unit(self, anchor: str) -> tuple[str, ...]:
        if anchor not in self._units:
            self._units[anchor] = unit_of(self.doc, anchor)
        return self._units[anchor]

    def lead_of(self, programs: tuple[str, ...]) -> str:
        """The program by whose name these, all of one unit, go."""
        anchor = anchor_of(self.doc, programs[0])
        return anchor if anchor in programs else programs[0]

    def turn(self, anchor: str) -> Turn:
        program = self.doc.programs[anchor]
        priority = max(self.priority_of(name) for name in self.unit(anchor))
        millicores = self._millicores_of(program.belongs_to) if self.doc.grants else 0
        return Turn(-priority, millicores, self.doc.revision_of(program.key), program.spec.task or 0, anchor)

    def priority_of(self, name: str) -> int:
        program = self.doc.programs[name]
        priority = program.spec.priority
        return min(priority, self.doc.policy.user_priority) if program.belongs_to else priority

    def _millicores_of(self, user: str | None) -> int:
        if self._millicores is None:
            self._millicores = Counter()
            for instance in self.doc.instances.values():
                self._count(instance, 1)
        return self._millicores[user]

    def _count(self, record: Record | None, sign: int) -> None:
        """One that reserves nothing counts a little, so that turns are also taken at GPUs and memory."""
        if self._millicores is not None and isinstance(record, Instance) and record.reservation:
            user, millicores = self.doc.user_of(record.program), round(record.reservation.cpu * 1000)
            self._millicores[user.name if user else None] += sign * max(millicores, MIN_DEMAND_MILLICORES)

    def queues(self, anchor: str) -> bool:
        """Whether it waits in line for room. A service takes what there is."""
        return anchor in self.jobs or anchor in self.lockstep

    def shunned(self) -> list[str]:
        """The members that get no job for now."""
        return [name for name, each in self.doc.failing.items() if each.shunned_until is not None]

    def may_conflict(self, replica: UnitReplica) -> bool:
        """False only where `filter.conflicts` would find no more than for any job, or any service; and much cheaper."""
        doc, name = self.doc, replica.anchor
        if doc.arrays and self.lines.line_of(name):
            return True
        if replica.ports or len(replica.programs) > 1 or len(doc.replicas_of(name)) > 1:
            return True
        history = doc.histories.get(name)
        has_failed = history and (history.failed_on or history.failed_starts)
        return bool(has_failed or doc.programs[name].spec.apart_from or self.avoided_by.get(name))

    def allot(self, member: str, wanted: Mapping[str, Reservation]) -> dict[str, Allocation] | Lack:
        """Cores and GPUs, by instance, for those that ask for any."""
        if not any(reservation.needs_allocation for reservation in wanted.values()):
            return {}
        return allot(self.doc.members[member], self.books.allocations[member], wanted)

    def allot_after_filter(self, member: str, wanted: Mapping[str, Reservation]) -> dict[str, Allocation]:
        allocations = self.allot(member, wanted)
        if isinstance(allocations, Lack):
            raise AssertionError(f"{member} passed the filter for {', '.join(wanted)}, but lacks {allocations.name}")
        return allocations

    @contextmanager
    def supposing(self, bookings: Mapping[tuple[str, str], Booking | None]) -> Iterator[None]:
        """For a while the books have these, by instance and member, or lack them. The document stays as it is."""
        entries = self.books.entries
        before = {(id, member): entries.get(id, {}).get(member) for id, member in bookings}
        self._rebook(bookings)
        try:
            yield
        finally:
            self._rebook(before)

    def _rebook(self, bookings: Mapping[tuple[str, str], Booking | None]) -> None:
        for (id, member), booking in bookings.items():
            if member in self._books.entries.get(id, ()):
                self._books.release(id, member)
            if booking:
                self._books.book(id, member, booking)
            self._to_refresh.add(member)

    def set_silent(self, member: str, silent: bool) -> None:
        if silent != (member in self.silent):
            self.silent ^= {member}
            self.version += 1
            self._to_refresh.add(member)
            self.unsettled |= self.with_standbys

    def apply(self, change: Change) -> Change:
        """Returns the change that undoes this one."""
        undo = self.doc.apply(change)
        old, new = undo.record, change.record
        table, _, ident = change.key.rpartition("/")
        if table in _OF_A_MEMBER:
            self.restated.add(ident)
        elif table == Control.TABLE:
            self.restated.update(self.doc.members)
        if isinstance(old or new, Load):
            self._load_changed(ident, old, new)
            return undo
        if isinstance(old or new, Report):
            self._report_changed(old, new)
        elif isinstance(record := old or new, Standby) and _epoch_of(old) != _epoch_of(new):
            self._touch_instances([record.id])
            self.version += 1
        if change.error or undo.error:
            self._touch_unreadable(table, ident)
        if table == ProgramHistory.TABLE:
            self._history_changed(ident, old, new)
            return undo
        if old is not None:
            self._count(old, -1)
            self._unindex(old)
            self._touch(old)
        if new is not None:
            self._count(new, 1)
            self._index(new)
            self._touch(new)
        return undo

    def _load_changed(self, member: str, old: Record | None, new: Record | None) -> None:
        before = old.use if isinstance(old, Load) else {}
        after = new.use if isinstance(new, Load) else {}
        if before != after:
            changed = [id for id in before.keys() | after.keys() if before.get(id) != after.get(id)]
            self._to_rebook.update(changed)
            self.remeasured.update(map(program_of, changed))
        self._to_refresh.add(member)
        if old is None or new is None:
            self.version += 1
            self.unsettled |= self.with_standbys
        if isinstance(new, Load) and new.disk_fault != (old.disk_fault if isinstance(old, Load) else None):
            self._touch_member(new.name)
            self.version += 1

    def _history_changed(self, name: str, old: Record | None, new: Record | None) -> None:
        if _setbacks_and_dwell(old) != _setbacks_and_dwell(new):
            self.reshaped.add(name)
        if isinstance(new, ProgramHistory) and new.reason:
            self.explained.add(name)
        else:
            self.explained.discard(name)

    def _touch(self, record: Record) -> None:
        match record:
            case Instance():
                self._touch_instances([record.ident])
            case Move():
                self._touch_instances(record.instances)
            case Program():
                self._touch_program(record)
            case Member():
                self._table = None
                moves = [move for move in self.doc.moves.values() if record.name in (move.source, move.target)]
                self._touch_instances([id for move in moves for id in move.instances])
                self._touch_member(record.name)
            case Alive() | Marks():
                self._touch_member(record.name)
            case Standing():
                self._to_refresh.add(record.name)
                if record.sensed:  # some may be evicted
                    self.unsettled.update(map(program_of, self.doc.in_use_on(record.name)))
                    self._touch_counted(self.doc.in_use_on(record.name))
            case Grant():
                self._millicores = None
            case Control() | PauseTimer():
                self._table = None
            case Failing(shunned_until=float()):
                running = (id for member in self.doc.members for id in self.doc.in_use_on(member))
                self.reshaped.update(self.jobs.intersection(map(program_of, running)))
            case _:
                return
        self.version += 1

    def _report_changed(self, old: Record | None, new: Record | None) -> None:
        before, after = (
            {id: p.state for id, p in each.processes.items()} if isinstance(each, Report) else {} for each in (old, new)
        )
        self._touch_counted(id for id, _ in before.items() ^ after.items())

    def _touch_counted(self, ids: Iterable[str]) -> None:
        """Whether these run decides whether other replicas may move."""
        for name in map(program_of, ids):
            if (program := self.doc.programs.get(name)) and counts_replicas(program):
                self.reshaped.add(name)

    def _touch_unreadable(self, table: str, ident: str) -> None:
        """It has become unreadable, or has ceased to be."""
        self.version += 1
        if table in (Alive.TABLE, Marks.TABLE):
            self._touch_member(ident)

    def _touch_instances(self, ids: Iterable[str]) -> None:
        for id in ids:
            self._to_rebook.add(id)
            self.unsettled.add(program := program_of(id))
            self.reshaped.add(program)
            if self.doc.arrays:
                self.lines.touched.add(program)

    def _touch_member(self, name: str) -> None:
        self._to_refresh.add(name)
        self._touch_instances(self.doc.held_by(name))
        self.unsettled.update(self.everywhere, self.with_standbys)

    def _touch_program(self, program: Program) -> None:
        if program.spec.task is not None:
            self.lines.touched.add(program.name)
        related = {program.name, *self.doc.followers_of(program.name)}
        if program.spec.colocate_with:
            related.add(anchor_of(self.doc, program.spec.colocate_with))
        if len(related) > 1:
            self._units.clear()
        self._units.pop(program.name, None)
        self.unsettled.update(related, program.spec.apart_from)
        self.reshaped.update(related, program.spec.apart_from)
        self._to_rebook.update(instance.ident for instance in self.doc.replicas_of(program.name).values())

    def _index(self, record: Record) -> None:
        if isinstance(record, Program):
            for other in record.spec.apart_from:
                self.avoided_by[other].add(record.name)
            if record.spec.replicas == "all":
                self.everywhere.add(record.name)
            if record.spec.lockstep:
                self.lockstep.add(record.name)
            if record.spec.kind == "job":
                self.jobs.add(record.name)
            if record.spec.standbys:
                self.with_standbys.add(record.name)
        elif isinstance(record, Instance) and (record.standbys or record.former_standbys or record.standby_shortfall):
            self.with_standbys.add(record.program)

    def _unindex(self, record: Record) -> None:
        if isinstance(record, Program):
            for other in record.spec.apart_from:
                self.avoided_by[other].discard(record.name)
            for names in (self.everywhere, self.lockstep, self.jobs):
                names.discard(record.name)


def counts_replicas(program: Program) -> bool:
    """Whether `min_running` can ever hold one of them back."""
    return program.spec.replicas not in (1, "all") or bool(program.spec.min_running)


def _epoch_of(standby: Record | None) -> int | None:
    return standby.copy.epoch if isinstance(standby, Standby) and standby.copy else None


def _setbacks_and_dwell(history: Record | None) -> tuple[object, ...]:
    if not isinstance(history, ProgramHistory):
        history = _NO_HISTORY
    return history.moved_at, history.backoff_until, history.failed_on, history.failed_starts
