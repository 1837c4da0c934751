"""What the ledgers and the notes must show. Each check yields a sentence for each breach."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from meshctl.model.notes import Note
from tests.support.ledger import Step

# SIGKILL between a counter's two writes leaves its state one ahead of its ledger.
_RESUMES = (1, 2)


class Loss(NamedTuple):
    """A note that a program was replaced on older state."""

    at: float  # on the ledger's clock
    epoch: int  # of the copy; 0 for empty state


def losses(notes: Iterable[Note], program: str, wall_offset: float) -> list[Loss]:
    lost = [note for note in notes if (note.kind, note.program) == ("lost", program)]
    said = [(note, re.search(r"it starts on (?:empty state|the copy from epoch (\d+))", note.text)) for note in lost]
    return [Loss(note.time - wall_offset, int(match[1] or 0)) for note, match in said if match]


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
            if not any(first.count - _count_at_end(loss.epoch, earlier) in _RESUMES for loss in noted):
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


def _count_at_end(epoch: int, last_steps: Sequence[Step]) -> int:
    return next((step.count for step in reversed(last_steps) if step.epoch <= epoch), 0)


def _told(*steps: Step) -> str:
    return ", then ".join(f"{s.count} on {s.member} (epoch {s.epoch}, pid {s.pid}, at {s.at:.3f})" for s in steps)
