"""The way from one client to the store, on which requests, replies and watched changes are delayed or lost."""

from collections.abc import Callable, Iterable

from meshctl.model.document import Change, Document
from tests.simulator.store import Commit, Store, Txn
from tests.simulator.timeline import Life, Steps, Timeline

LATENCY_S = 0.02
TIMEOUT_S = 1.0


class Link:
    def __init__(self, time: Timeline, store: Store) -> None:
        self.time, self.store = time, store
        self.cut_until = 0.0
        self.lossy_until = 0.0
        self.stale_until = 0.0
        self.lag_s = 0.0  # of watches, until `stale_until`

    @property
    def cut(self) -> bool:
        return self.time.now < self.cut_until

    def commit(self, txn: Txn) -> Steps[int]:
        """Returns the revision, or 0 after a conflict or a timeout. What timed out may commit, now or later."""
        time = self.time
        if self.cut or (time.now < self.lossy_until and time.random() < 0.7):
            self._go_astray(txn)
            yield TIMEOUT_S
            return 0
        delay_s = time.about(LATENCY_S)
        reply = self._send(txn, delay_s)
        yield delay_s + time.about(LATENCY_S)
        return reply[0]

    def read(self, keys: Iterable[str]) -> Steps[Document | None]:
        """Linearizable. None after a timeout."""
        time = self.time
        if self.cut:
            yield TIMEOUT_S
            return None
        found = self.store.read(keys)
        yield time.about(LATENCY_S)
        if self.cut:  # the reply is held up on its way back
            yield self.cut_until - time.now
        elif time.now < self.lossy_until:
            yield time.about(2 * TIMEOUT_S)
        return found

    def _go_astray(self, txn: Txn) -> None:
        time, fate = self.time, self.time.random()
        if fate < 0.5:
            time.counts["late writes"] += 1
            self._send(txn, max(self.cut_until - time.now, TIMEOUT_S) + 6 * time.random() ** 2)
        elif fate < 0.8 and not self.cut:
            time.counts["lost replies"] += 1
            self._send(txn, time.about(LATENCY_S))

    def _send(self, txn: Txn, delay_s: float) -> list[int]:
        """It lands whether or not its sender lives."""
        reply: list[int] = []

        def land() -> None:
            self.store.in_flight -= 1
            reply.append(self.store.commit(txn))

        self.store.in_flight += 1
        self.time.after(delay_s, land)
        return reply


class Watch:
    """Hands on a complete listing of the keys under `prefix`, and then their changes in order."""

    def __init__(self, link: Link, life: Life, prefix: str, take: Callable[[list[Change], bool], None]) -> None:
        self.revision = 0
        self._link, self._life, self._prefix, self._take = link, life, prefix, take
        self._due = False
        self._broken = True
        link.store.watchers.append(self._notice)
        self._expect()

    def close(self) -> None:
        self._link.store.watchers.remove(self._notice)
        self._take = lambda changes, complete: None

    def reconnect(self) -> None:
        self._broken = True
        self._expect()

    def _notice(self, commit: Commit) -> None:
        if not self._due and any(change.key.startswith(self._prefix) for change in commit.changes):
            self._expect()

    def _expect(self, at_least_s: float = 0.0) -> None:
        self._due = True
        self._life.after(at_least_s + self._link.time.about(LATENCY_S), self._deliver)

    def _deliver(self) -> None:
        link, now = self._link, self._link.time.now
        self._due = False
        if link.cut:
            self._broken = True
            self._expect(link.cut_until - now)
        elif self._broken:
            self._broken, self.revision = False, link.store.revision
            listing = [entry for key, entry in sorted(link.store.doc.entries.items()) if key.startswith(self._prefix)]
            self._take(listing, True)
        else:
            self._catch_up(now - link.lag_s if now < link.stale_until else now)

    def _catch_up(self, until: float) -> None:
        changes: list[Change] = []
        for commit in self._link.store.history[self.revision :]:
            if commit.at > until:
                self._expect(min(commit.at - until, self._link.stale_until - self._link.time.now))
                break
            self.revision += 1
            changes += [change for change in commit.changes if change.key.startswith(self._prefix)]
        if changes:
            self._take(changes, False)
