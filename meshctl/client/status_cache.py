"""The status of a document that keeps changing. Only what a change concerns is worked out again."""

from collections import defaultdict
from collections.abc import Iterable

from meshctl.client.status import assembled, member_status, program_status, unknown_copies_of
from meshctl.client.values import MemberStatus, ProgramStatus, Status, UnknownCopy
from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.groups import Group, RoundTrips, Survey
from meshctl.model.leading import (
    CandidateList,
    Control,
    Leader,
    MeshTime,
    MoveBudget,
    Pause,
    PauseTimer,
    SchedulerFault,
)
from meshctl.model.members import Alive, Failing, Leftover, Load, Marks, Release, Report, Site, Standing
from meshctl.model.moves import Move, Outcome, Request, Ticket
from meshctl.model.notes import PendingNote
from meshctl.model.programs import Instance, Program, ProgramHistory, program_of
from meshctl.model.record import Record
from meshctl.model.roles import Env
from meshctl.model.standbys import Standby
from meshctl.sched.view.books import bookings_of

# No member's and no program's status rests on these.
_APART = (
    *(Control, Pause, Leader, MeshTime, MoveBudget, CandidateList, SchedulerFault, PendingNote),
    *(Outcome, Request, Ticket, Survey, RoundTrips, Site, PauseTimer, Env),
)


class StatusCache:
    """Gives what `status_of` would. A part that no change has concerned stays the same object."""

    def __init__(self, doc: Document, store: str, mesh: str) -> None:
        self._doc, self._store, self._mesh = doc, store, mesh
        self._members: dict[str, MemberStatus] = {}
        self._programs: dict[str, ProgramStatus] = {}
        self._unknown: dict[str, list[UnknownCopy]] = {}  # by instance
        self._stale_members, self._stale_programs, self._stale_copies = set[str](), set[str](), set[str]()
        self._ageing = set[str]()  # programs with standbys, whose ages rise with no change
        self._all_stale = True

    def changed(self, change: Change, undo: Change) -> None:
        """Call it with each change, once the document has it."""
        # A member's first report, and its last, decide whether any of its copies count.
        kinds = {type(change.record), type(undo.record)}
        if change.error or undo.error or kinds == {Report, type(None)}:
            self._all_stale = True
        for record in () if self._all_stale else filter(None, (change.record, undo.record)):
            self._mark(record)

    def status(self, wall: float) -> Status:
        doc = self._doc
        if self._all_stale:
            self._stale_members = {*doc.members, *self._members}
            self._stale_programs = {*doc.programs, *self._programs}
            self._stale_copies = {*doc.ids_with_copies(), *self._unknown}
            self._all_stale = False
        self._renew_members()
        self._renew_programs(wall)
        self._renew_copies()
        unknown = (copy for copies in self._unknown.values() for copy in copies)
        return assembled(doc, self._store, self._mesh, wall, dict(self._members), self._programs, unknown)

    def _mark(self, record: Record) -> None:
        match record:
            case Load() | Release() | Failing():
                self._stale_members.add(record.name)
            case Alive() | Marks() | Standing():
                self._mark_member(record.name)
            case Report():
                self._mark_member(record.name)
                self._stale_copies.update(copy.id for copy in record.copies)
            case ProgramHistory() | Group():
                self._stale_programs.add(record.name)
            case Program():
                self._stale_programs.add(record.name)
                self._mark_instances(each.ident for each in self._doc.replicas_of(record.name).values())
            case Instance():
                self._stale_members.add(record.holder or "")
                self._mark_instances([record.ident])
            case Move():
                self._stale_members |= {record.source, record.target}
                self._mark_instances(record.instances)
            case Leftover() | Standby():
                self._mark_instances([record.id])
            case _:  # as when a member joins, which is rare
                self._all_stale |= not isinstance(record, _APART)

    def _mark_member(self, name: str) -> None:
        self._stale_members.add(name)
        self._stale_programs.update(each.program for each in self._doc.held_by(name).values())

    def _mark_instances(self, ids: Iterable[str]) -> None:
        for id in ids:
            self._stale_programs.add(program_of(id))
            self._stale_copies.add(id)
            self._stale_members.update(bookings_of(self._doc, id))
            if move := self._doc.move_of.get(id):  # even if the instance is gone
                self._stale_members |= {move.source, move.target}

    def _renew_members(self) -> None:
        doc, names = self._doc, self._members.keys()
        has_new = any(name not in names and name in doc.members for name in self._stale_members)
        moving = defaultdict[str, list[str]](list)
        for id, move in doc.move_of.items():
            for end in (move.source, move.target):
                moving[end].append(id)
        for name in self._stale_members:
            if member := doc.members.get(name):
                booked = {id: bookings_of(doc, id).get(name) for id in (*doc.held_by(name), *moving[name])}
                self._members[name] = member_status(doc, member, {id: each for id, each in booked.items() if each})
            else:
                self._members.pop(name, None)
        self._members = dict(sorted(self._members.items())) if has_new else self._members
        self._stale_members = set()

    def _renew_programs(self, wall: float) -> None:
        doc, names = self._doc, self._programs.keys()
        has_new = any(name not in names and name in doc.programs for name in self._stale_programs)
        stale, self._stale_programs, self._ageing = self._stale_programs | self._ageing, set(), set()
        for name in stale:
            if program := doc.programs.get(name):
                self._programs[name] = program_status(doc, program, wall)
                if any(each.standbys or each.former_standbys for each in doc.replicas_of(name).values()):
                    self._ageing.add(name)
            else:
                self._programs.pop(name, None)
        self._programs = dict(sorted(self._programs.items())) if has_new else self._programs

    def _renew_copies(self) -> None:
        for id in self._stale_copies:
            if copies := unknown_copies_of(self._doc, id):
                self._unknown[id] = copies
            else:
                self._unknown.pop(id, None)
        self._stale_copies = set()
