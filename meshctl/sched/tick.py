"""One pass of the leader. Each edit takes effect in the view at once, so that the next decision counts it, and all
are undone at the end: the view changes for good only by what the store has committed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from meshctl.model.document import Change
from meshctl.model.edit import PENDING, Edit
from meshctl.model.members import Alive, Marks, Member
from meshctl.model.notes import Kind
from meshctl.model.programs import Instance, Program, Reason, Track
from meshctl.sched.batches import fits_one_transaction
from meshctl.sched.world import World


class Explanation(NamedTuple):
    kind: Kind
    cause: str
    text: Callable[[], str]  # called only when the reason is new
    member: str | None = None
    move: str | None = None


class Tick:
    def __init__(self, world: World, now: float) -> None:
        self.world, self.doc, self.policy, self.now = world, world.doc, world.doc.policy, now
        self.edits: list[Edit] = []
        self.explanations: dict[str, Explanation] = {}
        self.warnings: set[str] = set()
        self._undo: list[Change] = []

    def edit(self, *instances: Instance) -> Edit:
        """Starts an edit that writes these instances, on condition that their programs are unchanged."""
        return Edit(self.doc).put(*instances).expect(*(Program.key_of(each.program) for each in instances))

    def commit(self, edit: Edit) -> bool:
        if edit.unreadable():
            return False
        if not fits_one_transaction(edit):
            self.warnings.add(f"a change to {min(edit.writes)} is too large for one transaction: split its unit")
            return False
        self.edits.append(edit)
        for key, record in edit.writes.items():
            raw = edit.replaces.get(key, b"")
            self._undo.append(self.world.apply(Change(key, record, 0 if record is None else PENDING, raw)))
        return True

    def roll_back(self) -> None:
        while self._undo:
            self.world.apply(self._undo.pop())

    def track(self, edit: Edit, program: str, **fields: Any) -> None:
        written = edit.writes.get(Track.key_of(program))
        edit.overwrite(replace(written if isinstance(written, Track) else self.doc.track_of(program), **fields))

    def happened(
        self, edit: Edit, kind: Kind, text: str, programs: tuple[str, ...], member: str | None, move: str | None = None
    ) -> None:
        """Notes an event, and keeps it as the programs' `why`."""
        edit.note(kind, text, self.world.lead_of(programs), member, move)
        for name in programs:
            if name in self.doc.programs:
                self.track(edit, name, last=text, reason=None)

    def explain(self, program: str, explanation: Explanation) -> None:
        """Says what a program waits for. The first explanation of a tick is the one that counts."""
        self.explanations.setdefault(program, explanation)

    def blocked(self, program: str, explanation: Explanation) -> None:
        """Explains, and looks at the program again next tick."""
        self.explain(program, explanation)
        self.world.unsettled.add(program)

    def note_changed_reasons(self) -> None:
        tracks = self.doc.tracks
        for name in sorted(self.world.explained - self.explanations.keys()):
            self._clear_reason(tracks[name])
        changed = [
            name
            for name, new in self.explanations.items()
            if not ((track := tracks.get(name)) and (old := track.reason) and (old.kind, old.cause) == new[:2])
        ]
        for name in sorted(changed):
            new, edit = self.explanations[name], Edit(self.doc)
            text = new.text()
            self.track(edit, name, reason=Reason(new.kind, new.cause, text))
            self.commit(edit.note(new.kind, text, name, new.member, new.move))

    def _clear_reason(self, track: Track) -> None:
        edit, program = Edit(self.doc), self.doc.programs.get(track.name)
        self.track(edit, track.name, reason=None)
        was_candidate = track.reason and track.reason.cause.startswith("candidate")
        if was_candidate and program and not (program.removed or program.stopped):
            text = f"{track.name} stays: no move gains more than min_gain now"
            self.track(edit.note("stays", text, track.name), track.name, last=text)
        self.commit(edit)


def member_keys(name: str) -> tuple[str, ...]:
    """What a decision that names a member rests on; never its load."""
    return Member.key_of(name), Alive.key_of(name), Marks.key_of(name)
