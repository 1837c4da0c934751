"""The store: transactions, leases and a history to watch."""

from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import NamedTuple

from meshctl.model.document import Change, Document
from meshctl.model.edit import Edit
from meshctl.model.leading import Leader
from meshctl.model.record import Record
from tests.simulator.timeline import Timeline

OPERATOR = "operator"


class Txn(NamedTuple):
    edit: Edit
    author: str
    decided_at: float
    lease: int = 0
    term: int = 0  # of a leader: the revision that created its key


class Commit(NamedTuple):
    at: float
    changes: list[Change]


class Store:
    def __init__(self, time: Timeline) -> None:
        self.doc = Document()
        self.history: list[Commit] = []  # revision n is at n - 1
        self.watchers: list[Callable[[Commit], None]] = []
        self.auditors: list[Callable[[Txn, Mapping[str, Record | None]], None]] = []  # given the records replaced
        self.in_flight = 0
        self._time = time
        self._lease_numbers = count(1)
        self._leases: set[int] = set()
        self._lease_of: dict[str, int] = {}

    @property
    def revision(self) -> int:
        return len(self.history)

    def grant(self) -> int:
        self._leases.add(lease := next(self._lease_numbers))
        return lease

    def revoke(self, lease: int) -> None:
        self._leases.discard(lease)
        if keys := [key for key, owner in self._lease_of.items() if owner == lease]:
            self.commit(Txn(Edit(self.doc).drop(*keys), "lease", self._time.now))

    def read(self, keys: Iterable[str]) -> Document:
        entries = self.doc.entries
        return Document([entries[key] for key in keys if key in entries])

    def commit(self, txn: Txn) -> int:
        """Returns the revision, or 0 if a condition fails."""
        if not self._admits(txn):
            self._time.counts["conflicts"] += 1
            return 0
        revision, changes, replaced = self.revision + 1, [], {}
        for key, record in txn.edit.writes.items():
            changes.append(change := Change(key, record, 0 if record is None else revision))
            replaced[key] = self.doc.apply(change).record
            if record is None:
                self._lease_of.pop(key, None)
            elif record.LEASED:
                self._lease_of[key] = txn.lease
        self.history.append(commit := Commit(self._time.now, changes))
        self._time.tell(txn.author, f"commits {revision}", *changes, *txn.edit.notes)
        for auditor in self.auditors:
            auditor(txn, replaced)
        for watcher in self.watchers:
            watcher(commit)
        return revision

    def _admits(self, txn: Txn) -> bool:
        revision_of = self.doc.revision_of
        if txn.lease and txn.lease not in self._leases:
            return False
        if txn.term and revision_of(Leader.key_of()) != txn.term:
            return False
        return all(revision_of(key) == revision for key, revision in txn.edit.expects.items())
