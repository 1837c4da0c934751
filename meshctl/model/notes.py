"""The stream that says what the mesh did, or why it did not."""

import re
from typing import Literal

from msgspec.structs import replace

from meshctl.model.frozen import Frozen
from meshctl.model.record import Record

NOTES_KEPT = 10_000
# The leader publishes over a hundred pending notes in one transaction, so each must be small.
MAX_CHARACTERS = 800
MAX_PROGRAMS = 40
ANYONE = "an operator"  # in place of a name that is not known

Kind = Literal[
    "leader", "member_up", "member_down", "busy", "free", "paused", "resumed", "placed", "unplaced", "holding",
    "dwell", "budget", "waiting", "stays", "move_started", "move_resumed", "move_done", "move_failed", "exited",
    "lost", "recovered", "removed", "warning", "group_proposed", "group_reforming", "group_reformed",
    "command", "unhealthy", "standby", "preempted",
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
    by: str | None = None  # the operator whose command left it
    source: str | None = None  # the member that a move leaves; `member` is its target
    programs: tuple[str, ...] = ()  # in place of `program`, for a command that changed several


def command_text(by: str, words: str) -> str:
    return f"{by}: {words}"


def restored(note: Note) -> Note:
    """A leader of 0.1.0 publishes neither `by` nor `source`, but the text has them."""
    if note.kind == "command" and note.by is None:
        return replace(note, by=note.text.partition(": ")[0])
    if note.move and note.source is None and (said := re.search(r" move[sd] from (\S+) to ", note.text)):
        return replace(note, source=said[1])
    return note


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
