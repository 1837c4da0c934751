"""What the ledgers and the notes must show. Each check yields a sentence for each breach."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from meshctl.model.copies import Copy
from meshctl.model.document import Document
from meshctl.model.members import Alive
from meshctl.model.notes import Note
from meshctl.model.programs import Instance
from meshctl.model.quantities import parse_duration
from meshctl.model.record import Record
from meshctl.model.standbys import Standby
from tests.support.ledger import Step

# SIGKILL between a counter's two writes leaves its state one ahead of its ledger.
_RESUMES = (1, 2)
_STARTS_ON = re.compile(r"it starts on (?:empty state|the (standby )?copy from epoch (\d+)(?:, which is (\S+) old)?)")
_AGE_ERROR_S = 1.0  # the note rounds it
_KNOWN_AFTER_S = 1.0


class Loss(NamedTuple):
    """A note that a program was replaced on older state."""

    at: float  # on the ledger's clock
    epoch: int  # of the copy; 0 for empty state
    age_s: float | None = None  # of a standby's copy


def losses(notes: Iterable[Note], program: str, wall_offset: float) -> list[Loss]:
    lost = [note for note in notes if (note.kind, note.program) == ("lost", program)]
    said = [(note, _STARTS_ON.search(note.text)) for note in lost]
    return [
        Loss(note.time - wall_offset, int(match[2] or 0), parse_duration(match[3]) if match[1] else None)
        for note, match in said
        if match
    ]


class BestCopies:
    """Follows the document. No replacement may pass over a newer copy that a standby has listed for a while."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._changed_at: dict[str, float] = {}

    def check(self, doc: Document, new: Record | None) -> Iterator[str]:
        """Before the record is applied."""
        if isinstance(new, Alive | Standby):
            self._changed_at[new.key] = self._clock()
        old = doc.instances.get(new.ident) if isinstance(new, Instance) else None
        if not (old and new.fresh_start != old.fresh_start and new.holder) or doc.catch_up.open:
            return
        chosen = new.origin and Copy(old.ident, "", old.lineage, new.origin.epoch, instant=new.origin.instant).rank
        for member, copy in doc.standbys_of(old.ident).items():
            since = max(self._changed_at.get(key, 0) for key in (Alive.key_of(member), Standby(member, old.ident).key))
            is_known = doc.is_up(member) and self._clock() - since > _KNOWN_AFTER_S
            if is_known and not (chosen and chosen >= copy.rank):
                yield f"{old.ident} starts on {new.origin}, though {member} has {copy}"


def check_ledger(steps: Sequence[Step], allowed: Sequence[Loss] = ()) -> Iterator[str]:
    if not steps or steps[0].count not in _RESUMES:
        yield "the ledger does not begin at 1"
    turns = [list(turn) for _, turn in groupby(steps, _writer)]
    for turn in turns:
        yield from (f"one process skipped: {_told(*two)}" for two in pairwise(turn) if two[1].count != two[0].count + 1)
    earlier: list[Step] = []  # each turn's last step
    for before, after in pairwise(turns):
        last, first = before[-1], after[0]
        earlier.append(last)
        if first.epoch < last.epoch or _writer(first) in map(_writer, earlier) or _two_homes(last, first):
            yield f"overlap: {_told(last, first)}"
        elif first.count - last.count not in _RESUMES:
            noted = [loss for loss in allowed if before[0].at <= loss.at <= first.at and first.epoch > last.epoch]
            if not any(_is_as_noted(first, loss, earlier, steps) for loss in noted):
                yield f"count lost: {_told(last, first)}"


def check_verdicts(notes: Sequence[Note]) -> Iterator[str]:
    if [note.seq for note in notes] != list(range(1, len(notes) + 1)):
        yield "the notes are not numbered 1, 2, 3 and so on"
    starts = Counter(note.move for note in notes if note.kind == "move_started")
    verdicts = Counter(note.move for note in notes if note.kind in ("move_done", "move_failed"))
    for move, count in starts.items():
        if (count, verdicts[move]) != (1, 1):
            yield f"move {move} has {count} starts and {verdicts[move]} verdicts"


def _writer(step: Step) -> tuple[str, int, int]:
    return step.member, step.epoch, step.pid


def _two_homes(one: Step, other: Step) -> bool:
    return one.epoch == other.epoch and one.member != other.member


def _is_as_noted(first: Step, loss: Loss, last_steps: Sequence[Step], steps: Sequence[Step]) -> bool:
    if loss.age_s is None:
        return first.count - _count_at_end(loss.epoch, last_steps) in _RESUMES
    # A standby's copy has at least what that epoch had written by the time that the note gives, and at most all of it.
    own = [step for step in steps if step.epoch == loss.epoch]
    least = max((step.count for step in own if step.at <= loss.at - loss.age_s - _AGE_ERROR_S), default=0)
    return least < first.count <= max((step.count for step in own), default=first.count) + max(_RESUMES)


def _count_at_end(epoch: int, last_steps: Sequence[Step]) -> int:
    return next((step.count for step in reversed(last_steps) if step.epoch <= epoch), 0)


def _told(*steps: Step) -> str:
    return ", then ".join(f"{s.count} on {s.member} (epoch {s.epoch}, pid {s.pid}, at {s.at:.3f})" for s in steps)
