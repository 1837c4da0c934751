"""The store's server: transactions, leases and a history to watch."""

from itertools import count
from typing import NamedTuple

from meshctl.store.interface import Delete, Entry, LeaseGone, Put, Snapshot, TxnResult, Unchanged


class Request(NamedTuple):
    conditions: list
    ops: list
    author: str
    decided_at: float


class Commit(NamedTuple):
    at: float
    entries: list
    request: Request


class StoreServer:
    def __init__(self, time):
        self.entries = {}
        self.history = []  # revision n is at n - 2, as an empty store is at revision 1
        self.watchers = []  # each is told of every commit
        self.in_flight = 0
        self.restores = 0
        self.lease_of = {}  # by key
        self._time = time
        self._lease_numbers = count(1)
        self._leases = {}  # of (ttl_s, expires_at)

    @property
    def revision(self):
        return len(self.history) + 1

    def grant(self, ttl_s):
        self._leases[lease := next(self._lease_numbers)] = (ttl_s, 0.0)
        self.refresh(lease)
        self._expire_in_time(lease)
        return lease

    def refresh(self, lease):
        if alive := lease in self._leases:
            ttl_s = self._leases[lease][0]
            self._leases[lease] = (ttl_s, self._time.now + ttl_s)
        return alive

    def revoke(self, lease):
        self._leases.pop(lease, None)
        keys = [key for key, owner in self.lease_of.items() if owner == lease]
        self.txn(Request([], [Delete(key) for key in keys], "lease", self._time.now))

    def back_up(self):
        return dict(self.entries), len(self.history), dict(self.lease_of), dict(self._leases)

    def restore(self, backup):
        """Its leases begin anew, as in etcd. Whoever watches must list again."""
        entries, commits, lease_of, leases = backup
        self.entries, self.lease_of, self._leases = dict(entries), dict(lease_of), dict(leases)
        del self.history[commits:]
        self.restores += 1
        for lease in leases:
            self.refresh(lease)
            self._expire_in_time(lease)

    def read(self, spans):
        keys = sorted(self.entries)
        return Snapshot(
            self.revision, [self.entries[key] for start, end in spans for key in keys if start <= key < end]
        )

    def txn(self, request):
        if not all(map(self._holds, request.conditions)):
            self._time.counts["conflicts"] += 1
            return TxnResult(False, self.revision, [])
        if any(isinstance(op, Put) and op.lease and op.lease not in self._leases for op in request.ops):
            raise LeaseGone("the lease has ended")
        changes, found = [], []
        for op in request.ops:
            if isinstance(op, Put):
                changes.append(self._put(op))
            elif isinstance(op, Delete):
                changes += self._delete(op)
            elif op.key in self.entries:
                found.append(self.entries[op.key])
        if changes:
            self.history.append(commit := Commit(self._time.now, changes, request))
            for watcher in list(self.watchers):
                watcher(commit)
        return TxnResult(True, self.revision, found)

    def _holds(self, condition):
        entry = self.entries.get(condition.key)
        found = 0 if entry is None else entry.revision if isinstance(condition, Unchanged) else entry.created
        return found == condition.revision

    def _put(self, op):
        revision, old = self.revision + 1, self.entries.get(op.key)
        entry = self.entries[op.key] = Entry(op.key, op.value, revision, old.created if old else revision)
        self.lease_of.pop(op.key, None)
        if op.lease:
            self.lease_of[op.key] = op.lease
        return entry

    def _delete(self, op):
        keys = [op.key] if op.end is None else [key for key in sorted(self.entries) if op.key <= key < op.end]
        for key in keys:
            self.lease_of.pop(key, None)
        return [Entry(key, None, self.revision + 1, 0) for key in keys if self.entries.pop(key, None)]

    def _expire_in_time(self, lease):
        if lease not in self._leases:
            return
        if (left_s := self._leases[lease][1] - self._time.now) > 0:
            self._time.after(left_s + 1e-6, lambda: self._expire_in_time(lease))
        else:
            self.revoke(lease)
