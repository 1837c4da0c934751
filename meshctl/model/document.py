"""The mesh's shared state as of one store revision, kept up to date by changes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from meshctl.model.arrays import array_of
from meshctl.model.bundles import Supplies
from meshctl.model.change import KINDS, Change
from meshctl.model.copies import Copy, DiskFault
from meshctl.model.errors import MeshError
from meshctl.model.groups import Group, RoundTrips, Survey
from meshctl.model.leading import (
    CandidateList,
    CatchUp,
    Control,
    Leader,
    MeshTime,
    MoveBudget,
    PauseTimer,
    SchedulerFault,
)
from meshctl.model.members import Alive, Failing, Leftover, Load, Marks, Member, Release, Report, Standing
from meshctl.model.moves import Move, Outcome, Request
from meshctl.model.notes import PendingNote
from meshctl.model.policy import Policy
from meshctl.model.process import Process
from meshctl.model.programs import Erasure, Instance, Program, ProgramHistory, program_of
from meshctl.model.record import Record
from meshctl.model.roles import Env, Grant, prefix_of
from meshctl.model.standbys import Standby

R = TypeVar("R", bound=Record)

_CONTROL_KEY = Control.key_of()
_DEFAULT_CONTROL = Control()
_UNREADABLE_CONTROL = Control(paused=True)
_NO_CATCH_UP = CatchUp()


class Document:
    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.entries: dict[str, Change] = {}
        self.unreadable: dict[str, str] = {}
        self._tables: dict[str, dict[str, Any]] = {table: {} for table in KINDS}
        self._controls = self.table(Control)
        self.members = self.table(Member)
        self.alive = self.table(Alive)
        self.marks = self.table(Marks)
        self.standings = self.table(Standing)
        self.loads = self.table(Load)
        self.reports = self.table(Report)
        self.leftovers = self.table(Leftover)
        self.programs = self.table(Program)
        self.instances = self.table(Instance)
        self.histories = self.table(ProgramHistory)
        self.erasures = self.table(Erasure)
        self.moves = self.table(Move)
        self.outcomes = self.table(Outcome)
        self.requests = self.table(Request)
        self.pending_notes = self.table(PendingNote)
        self.groups = self.table(Group)
        self.surveys = self.table(Survey)
        self.round_trips = self.table(RoundTrips)
        self.failing = self.table(Failing)
        self.grants = self.table(Grant)
        self.arrays: dict[str, dict[int, Program]] = {}  # the tasks of each, by number
        self.supplies: dict[Supplies, int] = {}  # how many programs need each
        self.move_of: dict[str, Move] = {}  # by instance
        self.publishers: dict[str, dict[str, int]] = {}  # the `publish` of each program that has one
        self.standing_by: Counter[str] = Counter()  # for how many instances, by member
        self._unsynced: defaultdict[str | None, dict[str, Instance]] = defaultdict(dict)
        self._standbys: dict[str, dict[str, Copy]] = {}  # by instance, then member
        self._held_by: defaultdict[str | None, dict[str, Instance]] = defaultdict(dict)
        self._in_use: defaultdict[str | None, dict[str, Instance]] = defaultdict(dict)
        self._leftovers: dict[str, dict[str, tuple[Copy, ...]]] = {}  # by instance, then member
        self._reported: dict[str, dict[str, tuple[Copy, ...]]] = {}
        self._partial: set[str] = set()
        self._replicas: defaultdict[str, dict[int, Instance]] = defaultdict(dict)
        self._followers: defaultdict[str | None, set[str]] = defaultdict(set)
        for change in changes:
            self.apply(change)

    def table(self, kind: type[R]) -> dict[str, R]:
        return self._tables[kind.TABLE]

    @property
    def control(self) -> Control:
        fallback = _UNREADABLE_CONTROL if _CONTROL_KEY in self.unreadable else _DEFAULT_CONTROL
        control = self._controls.get("", fallback)
        timer = None if control.pause_for is None else self.table(PauseTimer).get("")
        if timer is None or timer.control != self.revision_of(_CONTROL_KEY):
            return control
        if timer.until is None:
            return replace(control, paused=False, pause_for=None, pause_until=None)
        return replace(control, pause_until=timer.until)

    @property
    def has_roles(self) -> bool:
        return bool(self.grants) or self.control.roles

    @property
    def policy(self) -> Policy:
        return self.control.policy

    @property
    def leader(self) -> Leader | None:
        return self.table(Leader).get("")

    @property
    def mesh_time(self) -> MeshTime:
        return self.table(MeshTime).get("") or MeshTime()

    @property
    def budget(self) -> MoveBudget:
        if MoveBudget.key_of() in self.unreadable:
            # Each move and each epoch has taken a note or a revision, so from here on neither is given out twice.
            beyond = max(self.mesh_time.note_seq, self.revision_of(MoveBudget.key_of()))
            return MoveBudget(moves=beyond, epoch_floor=beyond)
        return self.table(MoveBudget).get("") or MoveBudget()

    @property
    def candidate_list(self) -> CandidateList:
        return self.table(CandidateList).get("") or CandidateList()

    @property
    def scheduler_fault(self) -> str | None:
        """Not one from before the present leader."""
        fault = self.table(SchedulerFault).get("")
        return fault.text if fault and (self.leader is None or self.leader.name == fault.leader) else None

    @property
    def catch_up(self) -> CatchUp:
        return self.table(CatchUp).get("", _NO_CATCH_UP)

    @property
    def is_catching_up(self) -> bool:
        """Not under a leader of 0.1.0, which would never close the catch-up."""
        return self.catch_up.open and (self.leader is None or self.lists_leftovers(self.leader.name))

    def user_of(self, program: str) -> Grant | None:
        """The user whose program that is, or would be."""
        grant = self.grants.get(prefix_of(program))
        return grant if grant and grant.role == "user" else None

    def with_env(self, program: Program) -> Program:
        """As it was given, where its `env` is stored apart. It must not be written back like that."""
        if (entry := self.entries.get(Env.key_of(program.name))) is None:
            return program
        if not isinstance(entry.record, Env):
            raise MeshError(entry.error)
        return replace(program, spec=replace(program.spec, env=entry.record.values))

    def next_epoch(self, instance: Instance) -> int:
        return max(instance.epoch, self.catch_up.floor) + 1

    def revision_of(self, key: str) -> int:
        entry = self.entries.get(key)
        return entry.revision if entry else 0

    def has_unreadable_instance(self, program: str) -> bool:
        return program in map(program_of, self.unreadable_ids(Instance))

    def unreadable_ids(self, kind: type[Record]) -> list[str]:
        table = kind.key_of()
        return sorted(key.removeprefix(table) for key in self.unreadable if key.startswith(table))

    def all_ids(self, kind: type[Record]) -> list[str]:
        """Of the records that can be read, and those that cannot."""
        return sorted([*self.table(kind), *self.unreadable_ids(kind)])

    def is_erased(self, thing: Copy | Process) -> bool:
        """Whether it is left over from an instance that has been purged."""
        erasure = self.erasures.get(f"{thing.id}:{thing.lineage}") if self.erasures else None
        return erasure is not None and thing.epoch <= erasure.through

    def is_up(self, member: str | None) -> bool:
        return f"{Alive.TABLE}/{member}" in self.entries

    def marks_of(self, member: str) -> Marks:
        return self.marks.get(member) or Marks(member)

    def disk_fault_of(self, member: str) -> DiskFault | None:
        load = self.loads.get(member)
        return load.disk_fault if load and load.disk_fault and self.is_up(member) else None

    def release_of(self, member: str) -> Release:
        release = self.table(Release).get(member)
        current = release and self.revision_of(release.key) == self.revision_of(Member.key_of(member))
        return release if release and current else Release(member)

    def history_of(self, program: str) -> ProgramHistory:
        return self.histories.get(program) or ProgramHistory(program)

    def outcome_of(self, move: Move, member: str) -> Outcome | None:
        return self.outcomes.get(f"{move.id}:{member}")

    def unit_in(self, move: Move) -> list[tuple[Program, Instance]]:
        """In stop order."""
        try:
            return [(self.programs[program_of(id)], self.instances[id]) for id in move.instances]
        except KeyError:
            raise MeshError("a record that the move needs is gone, or cannot be read") from None

    def process_of(self, instance: Instance) -> Process | None:
        """As its holder last told of it. A job's end is written to its instance before the report has it."""
        report, ended = self.reports.get(instance.holder or ""), instance.last_run
        process = (report and report.processes.get(instance.ident)) or ended
        if process and ended and instance.result:
            process = ended if ended.generation == instance.result.generation >= process.generation else process
        return process if process and (process.lineage, process.epoch) == (instance.lineage, instance.epoch) else None

    def copies_of(self, id: str) -> dict[str, tuple[Copy, ...]]:
        """By member, as each last listed them. A holder need not list the state of an instance at rest."""
        listed = self._leftovers.get(id, {}) | self._reported.get(id, {})
        for member, copy in self.standbys_of(id).items():
            listed[member] = (*listed.get(member, ()), copy)
        return {member: copies for member, copies in sorted(listed.items()) if member in self.reports}

    def standbys_of(self, id: str) -> dict[str, Copy]:
        """The standby copies among those, by member."""
        return self._standbys.get(id, {})

    def has_standby_copy(self, instance: Instance, member: str) -> bool:
        """Of its present epoch."""
        copy = self.standbys_of(instance.ident).get(member)
        return copy is not None and (copy.lineage, copy.epoch) == (instance.lineage, instance.epoch)

    def unsynced_on(self, member: str) -> dict[str, Instance]:
        """Those that it holds, and of which a standby lacks the last state."""
        return self._unsynced.get(member, {})

    def ids_with_copies(self) -> set[str]:
        return self._leftovers.keys() | self._reported.keys() | self._standbys.keys()

    def still_listing(self) -> list[str]:
        """The members that have joined, and have yet to list all their copies."""
        return sorted(name for name in self._partial if self.lists_leftovers(name))

    def lists_leftovers(self, member: str) -> bool:
        """Whether it is up, with an agent that does so. In doubt it is, as that only makes others wait for its list."""
        alive = self.alive.get(member)
        return alive.knows_leftovers if alive else self.is_up(member)

    @property
    def has_an_old_member(self) -> bool:
        """Whether an agent of 0.1.0 is up, and so may lead."""
        return any(not alive.knows_leftovers for alive in self.alive.values())

    def why(self, program: str) -> str:
        """What the program waits for, or else what last happened to it."""
        history = self.history_of(program)
        if said := history.reason.text if history.reason else history.last:
            return said
        array = self.programs[program].array if program in self.programs else None
        return f"{program} waits for " + (f"its turn in {array}" if array else "a leader to place it")

    def held_by(self, member: str) -> dict[str, Instance]:
        return self._held_by.get(member, {})

    def in_use_on(self, member: str) -> dict[str, Instance]:
        return self._in_use.get(member, {})

    def replicas_of(self, program: str) -> dict[int, Instance]:
        return self._replicas.get(program, {})

    def followers_of(self, program: str) -> set[str]:
        """The programs that name it in `colocate_with`."""
        return self._followers.get(program, set())

    def apply(self, change: Change) -> Change:
        """Returns the change that undoes this one."""
        key = change.key
        undo = self.entries.pop(key, None) or Change(key, None, 0)
        self.unreadable.pop(key, None)
        if undo.record is not None:
            self._remove(undo.record)
        if change.revision:
            self.entries[key] = change
        if change.error:
            self.unreadable[key] = change.error
        if change.record is not None:
            self._add(change.record)
        return undo

    def changes_to(self, listing: list[Change]) -> list[Change]:
        """What turns this document into a complete listing of the store."""
        listed = {change.key for change in listing}
        gone = [Change(key, None, 0) for key in self.entries if key not in listed]
        return gone + [change for change in listing if self.entries.get(change.key) != change]

    def has_gone_back(self, listing: list[Change], seen: int) -> bool:
        """Whether this complete listing has another past than the document, which is as of revision `seen`."""
        return any(each.revision <= seen and each.revision != self.revision_of(each.key) for each in listing)

    def _add(self, record: Record) -> None:
        ident = record.ident
        self._tables[record.TABLE][ident] = record
        if isinstance(record, Instance):
            self._add_instance(ident, record)
        elif isinstance(record, Report):
            self._add_report(record)
        elif isinstance(record, Leftover):
            self._leftovers.setdefault(record.id, {})[record.member] = record.copies
        elif isinstance(record, Move):
            self.move_of.update(dict.fromkeys(record.instances, record))
        elif isinstance(record, Program) and not record.removed:
            self._add_program(record)
        elif isinstance(record, Standby) and record.copy:
            self._standbys.setdefault(record.id, {})[record.member] = record.copy

    def _add_program(self, program: Program) -> None:
        spec = program.spec
        self._followers[spec.colocate_with].add(program.name)
        if spec.publish:
            self.publishers[program.name] = spec.publish
        if spec.task is not None:
            self.arrays.setdefault(array_of(program.name), {})[spec.task] = program
        if supplies := program.supplies:
            self.supplies[supplies] = self.supplies.get(supplies, 0) + 1

    def _remove_program(self, program: Program) -> None:
        self._followers[program.spec.colocate_with].discard(program.name)
        self.publishers.pop(program.name, None)
        if program.spec.task is not None:
            _unindex(self.arrays, array_of(program.name), program.spec.task)
        if supplies := program.supplies:
            self.supplies[supplies] -= 1
            if not self.supplies[supplies]:
                del self.supplies[supplies]

    def _add_instance(self, id: str, instance: Instance) -> None:
        self._held_by[instance.holder][id] = instance
        self._replicas[instance.program][instance.index] = instance
        if instance.in_use:
            self._in_use[instance.holder][id] = instance
        if instance.standbys:
            self.standing_by.update(instance.standbys)
            if not set(instance.synced).issuperset(instance.standbys):
                self._unsynced[instance.holder][id] = instance

    def _remove_instance(self, id: str, instance: Instance) -> None:
        del self._held_by[instance.holder][id]
        self._in_use[instance.holder].pop(id, None)
        _unindex(self._replicas, instance.program, instance.index)
        if instance.standbys:
            self.standing_by.subtract(instance.standbys)
            self._unsynced[instance.holder].pop(id, None)

    def _add_report(self, report: Report) -> None:
        if report.partial:
            self._partial.add(report.name)
        for copy in report.copies:
            by_member = self._reported.setdefault(copy.id, {})
            by_member[report.name] = (*by_member.get(report.name, ()), copy)

    def _remove(self, record: Record) -> None:
        del self._tables[record.TABLE][record.ident]
        if isinstance(record, Instance):
            self._remove_instance(record.ident, record)
        elif isinstance(record, Report):
            self._partial.discard(record.name)
            for id in {copy.id for copy in record.copies}:
                _unindex(self._reported, id, record.name)
        elif isinstance(record, Leftover):
            _unindex(self._leftovers, record.id, record.member)
        elif isinstance(record, Move):
            for id in record.instances:
                if self.move_of.get(id) is record:  # its move back may have been added already
                    del self.move_of[id]
        elif isinstance(record, Program) and not record.removed:
            self._remove_program(record)
        elif isinstance(record, Standby) and record.copy:
            _unindex(self._standbys, record.id, record.member)


def _unindex(index: dict[str, dict[Any, Any]], outer: str, inner: object) -> None:
    del index[outer][inner]
    if not index[outer]:
        del index[outer]
