"""Revisions, leases and history as SQLite tables. Each method runs inside its caller's transaction."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from meshctl.base.clock import boot_id, boottime
from meshctl.model.errors import MeshError
from meshctl.store.feed import Break, weight
from meshctl.store.interface import Condition, Delete, Entry, LeaseGone, Op, Put, Snapshot, TxnResult, Unchanged
from meshctl.store.limits import decode_key, deleted_span, encode_key

FORMAT = 1
HISTORY_BYTES = 4 << 20
# An event's position is the weight of all events up to it, so one subtraction bounds the table's size.
SCHEMA = (
    "CREATE TABLE head (revision INTEGER NOT NULL, position INTEGER NOT NULL, forgotten INTEGER NOT NULL)",
    "INSERT INTO head VALUES (1, 0, 0)",
    "CREATE TABLE entries (key BLOB PRIMARY KEY, value BLOB NOT NULL, revision INT, created INT, lease INT)",
    "CREATE INDEX leased ON entries (lease) WHERE lease IS NOT NULL",
    "CREATE TABLE events (key BLOB, value BLOB, revision INT, created INT, position INTEGER PRIMARY KEY)",
    "CREATE TABLE leases (id INTEGER PRIMARY KEY, ttl_s REAL NOT NULL, boot TEXT NOT NULL, expires REAL NOT NULL)",
)
_ENTRY = "key, value, revision, created"

Span = tuple[bytes, bytes]


class Changes(NamedTuple):
    entries: list[Entry]
    position: int
    next_expiry_in_s: float


def _entries(rows: Iterable[Any]) -> list[Entry]:
    return [Entry(decode_key(key), value, revision, created) for key, value, revision, created in rows]


class Tables:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute
        head = self._sql("SELECT revision, position, forgotten FROM head").fetchone()
        self.revision: int = head[0]
        self.position: int = head[1]
        self._forgotten: int = head[2]
        self.changed = False

    def read(self, spans: Sequence[Span], limit: int = 0, reverse: bool = False) -> Snapshot:
        order = "DESC" if reverse else "ASC"
        query = f"SELECT {_ENTRY} FROM entries WHERE key >= ? AND key < ? ORDER BY key {order} LIMIT ?"
        rows = [row for span in spans for row in self._sql(query, (*span, limit or -1))]
        return Snapshot(self.revision, _entries(rows))

    def changes(self, span: Span, position: int) -> Changes:
        if not self._forgotten <= position <= self.position:
            raise Break
        query = f"SELECT {_ENTRY} FROM events WHERE position > ? AND key >= ? AND key < ? ORDER BY position"
        entries = _entries(self._sql(query, (position, *span)))
        (expires,) = self._sql("SELECT min(expires) FROM leases").fetchone()
        return Changes(entries, self.position, float("inf") if expires is None else max(0, expires - boottime()))

    def txn(self, conditions: Sequence[Condition], ops: Sequence[Op]) -> TxnResult:
        if not all(map(self._holds, conditions)):
            return TxnResult(False, self.revision, [])
        found: list[Entry] = []
        for op in ops:
            if isinstance(op, Put):
                self._put(op)
            elif isinstance(op, Delete):
                self._delete("key >= ? AND key < ?", deleted_span(op))
            else:
                found += _entries(self._sql(f"SELECT {_ENTRY} FROM entries WHERE key = ?", (encode_key(op.key),)))
        return TxnResult(True, self.revision, found)

    def grant(self, ttl_s: float) -> int:
        lease = int.from_bytes(os.urandom(7)) + 1  # random, so that no id recurs in a file that was made anew
        self._sql("INSERT INTO leases VALUES (?, ?, ?, ?)", (lease, ttl_s, boot_id(), boottime() + ttl_s))
        return lease

    def refresh(self, lease: int) -> bool:
        return self._sql("UPDATE leases SET expires = ? + ttl_s WHERE id = ?", (boottime(), lease)).rowcount > 0

    def revoke(self, lease: int) -> None:
        self._sql("DELETE FROM leases WHERE id = ?", (lease,))
        self._delete("lease = ?", (lease,))

    def overdue(self) -> list[int]:
        return [
            row[0]
            for row in self._sql("SELECT id FROM leases WHERE boot != ? OR expires <= ?", (boot_id(), boottime()))
        ]

    def expire(self) -> None:
        for lease in self.overdue():
            self.revoke(lease)

    def compact(self, revision: int) -> None:
        if revision > self.revision:
            raise MeshError(f"cannot compact to {revision}: that is a future revision")
        (position,) = self._sql("SELECT max(position) FROM events WHERE revision < ?", (revision,)).fetchone()
        self._save(forget=position or 0)

    def finish(self) -> None:
        if self.changed:
            self._save(forget=self.position - HISTORY_BYTES)

    def _save(self, forget: int) -> None:
        self._forgotten = max(self._forgotten, forget)
        self._sql("DELETE FROM events WHERE position <= ?", (self._forgotten,))
        head = (self.revision, self.position, self._forgotten)
        self._sql("UPDATE head SET revision = ?, position = ?, forgotten = ?", head)

    def _revisions(self, key: bytes) -> tuple[int, int]:
        return self._sql("SELECT revision, created FROM entries WHERE key = ?", (key,)).fetchone() or (0, 0)

    def _holds(self, condition: Condition) -> bool:
        revision, created = self._revisions(encode_key(condition.key))
        return condition.revision == (revision if isinstance(condition, Unchanged) else created)

    def _put(self, op: Put) -> None:
        if op.lease and not self._sql("SELECT 1 FROM leases WHERE id = ?", (op.lease,)).fetchone():
            raise LeaseGone("the lease has expired or was revoked")
        key = encode_key(op.key)
        revision = self._own_revision()
        row = (key, op.value, revision, self._revisions(key)[1] or revision)
        self._sql("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", (*row, op.lease or None))
        self._record(*row)

    def _delete(self, where: str, arguments: Sequence[bytes | int]) -> None:
        for (key,) in self._sql(f"SELECT key FROM entries WHERE {where} ORDER BY key", arguments).fetchall():
            self._record(key, None, self._own_revision(), 0)
        self._sql(f"DELETE FROM entries WHERE {where}", arguments)

    def _own_revision(self) -> int:
        """A transaction takes a revision with its first change."""
        if not self.changed:
            self.changed = True
            self.revision += 1
        return self.revision

    def _record(self, key: bytes, value: bytes | None, revision: int, created: int) -> None:
        self.position += weight(len(key), value)
        self._sql("INSERT INTO events VALUES (?, ?, ?, ?, ?)", (key, value, revision, created, self.position))
