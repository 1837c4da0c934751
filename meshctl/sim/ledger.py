"""The store, in memory: it checks each edit's conditions, and keeps the changes for those who follow it."""

from meshctl.model.change import Change, read_change
from meshctl.model.codec import encode
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.record import Record


class Ledger:
    def __init__(self) -> None:
        self.doc = Document()
        self._revision = 0
        self._unseen: dict[str, list[Change]] = {}

    def commit(self, edit: Edit) -> int:
        """Nothing runs between a decision and its commit here, so a failed condition is a bug in the decision."""
        if stale := [key for key, revision in edit.expects.items() if self.doc.revision_of(key) != revision]:
            raise RuntimeError(f"an edit expects other revisions of {stale}")
        self._revision += 1
        changes = [Change(key, record, 0 if record is None else self._revision) for key, record in edit.writes.items()]
        for change in changes:
            self.doc.apply(change)
        for unseen in self._unseen.values():
            unseen += changes
        return self._revision

    def put(self, *records: Record) -> None:
        self.commit(Edit(self.doc).put(*records))

    def follow(self, follower: str) -> None:
        self._unseen[follower] = []

    def changes_for(self, follower: str) -> list[Change]:
        """Since it last asked."""
        changes, self._unseen[follower] = self._unseen[follower], []
        return changes

    def listing(self) -> list[Change]:
        """All records, read back from their stored form."""
        entries = sorted(self.doc.entries.items())
        return [read_change(key, encode(each.record), each.revision) for key, each in entries if each.record]
