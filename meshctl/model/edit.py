"""A transaction as data: what it writes, and what must not have changed since it was decided."""

from collections.abc import Iterator
from typing import Self

from meshctl.model.document import Document
from meshctl.model.moves import Move
from meshctl.model.notes import Kind, Note, PendingNote
from meshctl.model.programs import Instance
from meshctl.model.record import Record

# The revision of a record that an earlier edit of the same tick writes.
PENDING = -1


class Edit:
    def __init__(self, doc: Document) -> None:
        self.doc = doc
        self.expects: dict[str, int] = {}
        self.writes: dict[str, Record | None] = {}
        self.replaces: dict[str, bytes] = {}
        self.notes: list[Note] = []

    def __bool__(self) -> bool:
        return bool(self.writes or self.notes)

    def expect(self, *keys: str) -> Self:
        for key in keys:
            self.expects[key] = self.doc.revision_of(key)
        return self

    def put(self, *records: Record) -> Self:
        for record in records:
            self.expect(record.key).overwrite(record)
        return self

    def overwrite(self, record: Record) -> Self:
        """Unconditional: for a record that has one writer."""
        self.writes[record.key] = record
        if entry := self.doc.entries.get(record.key):
            self.replaces[record.key] = entry.raw
        return self

    def delete(self, *keys: str) -> Self:
        return self.expect(*keys).drop(*keys)

    def drop(self, *keys: str) -> Self:
        """An unconditional delete."""
        self.writes.update(dict.fromkeys(keys))
        return self

    def end_move(self, move: Move) -> Self:
        """Conditional on the move, as the claim is, so that only one of them wins."""
        return self.delete(move.key).drop(*move.outcome_keys)

    def note(
        self, kind: Kind, text: str, program: str | None = None, member: str | None = None, move: str | None = None
    ) -> Self:
        """For the leader; everyone else leaves a notice."""
        self.notes.append(Note(kind, text, program, member, move, source=self._source_of(move)))
        return self

    def leave_note(
        self,
        id: str,
        kind: Kind,
        text: str,
        program: str | None = None,
        member: str | None = None,
        move: str | None = None,
    ) -> Self:
        return self.overwrite(PendingNote(id, Note(kind, text, program, member, move, source=self._source_of(move))))

    def _source_of(self, move: str | None) -> str | None:
        record = move and (self.writes.get(Move.key_of(move)) or self.doc.moves.get(move))
        return record.source if isinstance(record, Move) else None

    def records(self) -> Iterator[Record]:
        """Those that it writes, and those that it deletes as they are stored."""
        for key, written in self.writes.items():
            if record := written or self.stored(key):
                yield record

    def stored(self, key: str) -> Record | None:
        entry = self.doc.entries.get(key)
        return entry.record if entry else None

    def unreadable(self) -> str | None:
        """The error of a record that this edit rests on and that cannot be read, if there is one."""
        broken = self.doc.unreadable
        if not broken:
            return None
        # Any instance may be in a move that cannot be read. To end such a move takes only its revision.
        moves = [Move.key_of(id) for id in self.doc.unreadable_ids(Move)]
        rests_on = [key for key in self.expects if key not in moves or key not in self.writes or self.writes[key]]
        if moves and any(map(self._presumes_no_move, self.writes)):
            rests_on += moves
        return next((broken[key] for key in rests_on if key in broken), None)

    def _presumes_no_move(self, key: str) -> bool:
        """Whether this write begins a move, or hands on or releases an instance that no known move has."""
        old, new = self.stored(key), self.writes[key]
        if not isinstance(old, Instance) or old.holder is None or old.ident in self.doc.move_of:
            return isinstance(new, Move) and old is None
        if not isinstance(new, Instance) or (new.holder, new.epoch) != (old.holder, old.epoch):
            return True
        return old.reservation is not None and new.reservation is None
