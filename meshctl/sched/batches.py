"""Packs the leader's edits into transactions, in order. Each is tried only if the one before it has committed."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from meshctl.model.edit import PENDING, Edit
from meshctl.model.leading import MeshTime
from meshctl.model.notes import Note

# etcd allows 128 operations and 128 conditions. The clock, the notes and the leader's key take the rest.
MAX_KEYS = 120
MAX_NOTES = 200


def fits_one_transaction(edit: Edit) -> bool:
    return len(edit.writes) <= MAX_KEYS and len(edit.expects) <= MAX_KEYS


def batches(edits: Iterable[Edit], max_keys: int = MAX_KEYS) -> Iterator[Edit]:
    batch: Edit | None = None
    for edit in edits:
        if batch is not None and not _has_room(batch, edit, max_keys):
            yield batch
            batch = None
        if batch is None:
            batch = Edit(edit.doc)
        for key, revision in edit.expects.items():
            if key not in batch.writes or revision not in (PENDING, 0):
                batch.expects.setdefault(key, revision)
        batch.writes.update(edit.writes)
        batch.replaces.update(edit.replaces)
        batch.notes += edit.notes
    if batch is not None:
        yield batch


def _has_room(batch: Edit, edit: Edit, max_keys: int) -> bool:
    return (
        len(batch.writes) + len(edit.writes) <= max_keys
        and len(batch.expects) + len(edit.expects) <= max_keys
        and len(batch.notes) + len(edit.notes) <= MAX_NOTES
    )


class Chain:
    """Links one tick's batches by the clock record, and numbers their notes."""

    def __init__(self, clock: MeshTime, clock_revision: int) -> None:
        self._clock = clock
        self._revisions = {clock.key: clock_revision}

    def link(self, batch: Edit, now: float, wall: float) -> Edit:
        batch.notes = _numbered(batch.notes, self._clock.note_seq, wall)
        self._clock = replace(self._clock, now=now, wall=wall, note_seq=self._clock.note_seq + len(batch.notes))
        batch.overwrite(self._clock).expects[self._clock.key] = PENDING
        batch.expects = _resolved(batch.expects, self._revisions)
        return batch

    def committed(self, batch: Edit, revision: int) -> None:
        self._revisions.update(dict.fromkeys(batch.writes, revision))


def _numbered(notes: list[Note], last_seq: int, wall: float) -> list[Note]:
    return [replace(note, seq=seq, time=wall) for seq, note in enumerate(notes, last_seq + 1)]


def _resolved(expects: Mapping[str, int], revisions: Mapping[str, int]) -> dict[str, int]:
    return {key: revisions[key] if revision == PENDING else revision for key, revision in expects.items()}
