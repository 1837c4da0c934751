"""One pass of the leader. Each edit takes effect in the view at once, so that the next decision counts it, and all
are undone at the end: the view changes for good only by what the store has committed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.edit import PENDING, Edit
from meshctl.model.groups import Group
from meshctl.model.members import Alive, Marks, Member
from meshctl.model.moves import Move
from meshctl.model.notes import Kind
from meshctl.model.programs import Instance, Program, ProgramHistory, Reason
from meshctl.sched import causes
from meshctl.sched.batches import fits_one_transaction
from meshctl.sched.view.leader_view import LeaderView


class Explanation(NamedTuple):
    kind: Kind
    cause: str
    text: Callable[[], str]  # called only when the reason is new
    member: str | None = None
    move: str | None = None

    def repeats(self, history: ProgramHistory | None) -> bool:
        old = history.reason if history else None
        return old is not None and old.cause == self.cause and old.kind == self.kind


class Tick:
    def __init__(self, view: LeaderView, now: float) -> None:
        self.view, self.doc, self.policy, self.now = view, view.doc, view.doc.policy, now
        self.edits: list[Edit] = []
        self.explanations: dict[str, Explanation] = {}
        self.warnings: set[str] = set()
        self.separations: dict[str, dict[tuple[str, int], str]] = {}  # what `moves/apart.py` found, by member
        self.faults: list[Exception] = []
        self._undo: list[Change] = []

    @property
    def wall(self) -> float:
        """Only to be shown. It is reckoned from the leader's last write."""
        return self.doc.mesh_time.wall + self.now - self.doc.mesh_time.now

    def edit(self, *instances: Instance) -> Edit:
        """Starts an edit that writes these instances, on condition that their programs are unchanged."""
        return Edit(self.doc).put(*instances).expect(*(Program.key_of(each.program) for each in instances))

    def stage(self, edit: Edit) -> bool:
        """An edit that is refused is explained, and its programs are looked at again in the next tick."""
        if refusal := self.refusal(edit):
            for name in _programs_of(edit):
                self._held_up(name, "refused", refusal)
            return False
        for key, record in edit.writes.items():
            raw = edit.replaces.get(key, b"")
            self._undo.append(self.view.apply(Change(key, record, 0 if record is None else PENDING, raw)))
        self.edits.append(edit)
        return True

    def refusal(self, edit: Edit) -> str | None:
        if fits_one_transaction(edit):
            return edit.unreadable()
        self.warnings.add(text := f"a change to {min(edit.writes)} is too large for one transaction: split its unit")
        return text

    def attempt(self, decide: Callable[..., object], *arguments: object, program: str | None = None) -> None:
        """Keeps an exception from the rest of the tick. What was staged before it stands, as each edit is whole."""
        try:
            decide(*arguments)
        except Exception as fault:
            self.faults.append(fault)
            if program:
                self._held_up(program, "fault", f"the scheduler failed on it ({type(fault).__name__}: {fault})")

    def _held_up(self, program: str, cause: str, why: str) -> None:
        if program in self.doc.programs:
            self.blocked(program, Explanation("waiting", cause, f"{program} is held up: {why}".__str__))

    def roll_back(self) -> None:
        while self._undo:
            self.view.apply(self._undo.pop())

    def remember(self, edit: Edit, program: str, **fields: Any) -> None:
        written = edit.writes.get(ProgramHistory.key_of(program))
        history = written if isinstance(written, ProgramHistory) else self.doc.histories.get(program)
        edit.overwrite(replace(history or self._new_history(program), **fields))

    def _new_history(self, program: str) -> ProgramHistory:
        is_new = not self.doc.replicas_of(program)
        return ProgramHistory(program, first_revision=self.doc.revision_of(Program.key_of(program)) if is_new else 0)

    def happened(
        self, edit: Edit, kind: Kind, text: str, programs: tuple[str, ...], member: str | None, move: str | None = None
    ) -> None:
        """Notes an event, and keeps it as the programs' `why`."""
        edit.note(kind, text, self.view.lead_of(programs), member, move)
        for name in programs:
            if name in self.doc.programs:
                self.remember(edit, name, last=text, reason=None)

    def explain(self, program: str, explanation: Explanation) -> None:
        """Says what a program waits for. The first explanation of a tick is the one that counts."""
        self.explanations.setdefault(program, explanation)

    def blocked(self, program: str, explanation: Explanation) -> None:
        """Explains, and looks at the program again next tick."""
        self.explain(program, explanation)
        self.view.unsettled.add(program)

    def note_changed_reasons(self) -> None:
        histories = self.doc.histories
        for name in sorted(self.view.explained - self.explanations.keys()):
            self._clear_reason(histories[name])
        for name in sorted(name for name, new in self.explanations.items() if not new.repeats(histories.get(name))):
            self.attempt(self._note_reason, name, self.explanations[name])

    def _note_reason(self, name: str, new: Explanation) -> None:
        edit, text = Edit(self.doc), new.text()
        self.remember(edit, name, reason=Reason(new.kind, new.cause, text))
        self.stage(edit.note(new.kind, text, name, new.member, new.move))

    def _clear_reason(self, history: ProgramHistory) -> None:
        edit, program = Edit(self.doc), self.doc.programs.get(history.name)
        self.remember(edit, history.name, reason=None)
        was_candidate = history.reason and causes.is_of_candidate(history.reason) and not self.faults
        if was_candidate and program and not (program.removed or program.stopped):
            text = f"{history.name} stays: no move gains more than min_gain now"
            self.remember(edit.note("stays", text, history.name), history.name, last=text)
        self.stage(edit)


def _programs_of(edit: Edit) -> Iterator[str]:
    for record in edit.records():
        match record:
            case Instance(program=name) | Program(name=name) | Group(name=name):
                yield name
            case Move(programs=names):
                yield from names


def member_keys(name: str) -> tuple[str, ...]:
    """What a decision that names a member rests on; never its load."""
    return Member.key_of(name), Alive.key_of(name), Marks.key_of(name)
