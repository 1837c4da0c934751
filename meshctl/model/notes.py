"""The stream that says what the mesh did, or why it did not."""

from typing import Literal

from meshctl.model.frozen import Frozen
from meshctl.model.record import Record

NOTES_KEPT = 10_000

Kind = Literal[
    "leader", "member_up", "member_down", "busy", "free", "paused", "resumed", "placed", "unplaced", "holding",
    "dwell", "budget", "waiting", "stays", "move_started", "move_resumed", "move_done", "move_failed", "exited",
    "lost", "recovered", "removed", "warning", "group_proposed", "group_reforming", "group_reformed",
]  # fmt: skip


class Note(Frozen, frozen=True):
    kind: str  # a Kind, or one that a later version added
    text: str
    program: str | None = None
    member: str | None = None
    move: str | None = None
    sent_bytes: int | None = None
    gap_s: float | None = None
    seq: int = 0  # these two are set when it enters the stream
    time: float = 0.0


class NoteBatch(Frozen, frozen=True):
    """The notes of one transaction."""

    notes: tuple[Note, ...]


class PendingNote(Record, frozen=True):
    """A note from an operator or a worker, written with its cause. The leader moves it into the stream."""

    TABLE = "l/notice"
    id: str
    note: Note

    @property
    def ident(self) -> str:
        return self.id
