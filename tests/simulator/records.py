"""The store's commits, read back as records for the checkers."""

from typing import NamedTuple

from meshctl.model.change import read_change
from meshctl.model.codec import decode
from meshctl.model.document import Document
from meshctl.model.notes import NoteBatch

MESH = "sim"
PREFIX = f"/meshctl/{MESH}/"
OPERATOR = "operator"


class Txn(NamedTuple):
    writes: dict  # records by key; None for one that is deleted
    notes: list
    author: str
    decided_at: float


class Records:
    def __init__(self, time, server):
        self.doc = Document()
        self.auditors = []  # each is given a Txn, and the records that it replaced
        self._time, self._server = time, server
        server.watchers.append(self._read)

    @property
    def revision(self):
        return self._server.revision

    def read_again(self):
        entries = [(key.removeprefix(PREFIX), entry) for key, entry in self._server.entries.items()]
        listing = [read_change(key, entry.value, entry.revision) for key, entry in entries if not key.startswith("n/")]
        for change in self.doc.changes_to(listing):
            self.doc.apply(change)

    def _read(self, commit):
        changes, notes = [], []
        for entry in commit.entries:
            key = entry.key.removeprefix(PREFIX)
            if key.startswith("n/"):
                notes += decode(NoteBatch, entry.value, key).notes
            else:
                changes.append(read_change(key, entry.value, entry.revision))
        replaced = {change.key: self.doc.apply(change).record for change in changes}
        txn = Txn({each.key: each.record for each in changes}, notes, commit.request.author, commit.request.decided_at)
        self._time.tell(txn.author, f"commits {self.revision}", *changes, *notes)
        for auditor in self.auditors:
            auditor(txn, replaced)
