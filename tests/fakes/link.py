"""The way from one machine to the store, on which requests, replies and watched changes are delayed or lost."""

from contextlib import asynccontextmanager

from msgspec.structs import replace
from trio.lowlevel import current_task

from meshctl.model.errors import MeshError, StoreUnreachable
from meshctl.store.feed import Break, Feed
from meshctl.store.interface import Get, LeaseGone, Snapshot
from meshctl.store.limits import check_txn
from tests.fakes.store import Request

LATENCY_S = 0.02
TIMEOUT_S = 1.0


class Link:
    def __init__(self, time, server):
        self.time, self.server = time, server
        self.cut_until = 0.0
        self.lossy_until = 0.0
        self.stale_until = 0.0
        self.lag_s = 0.0  # of watches, until `stale_until`
        self.watches = []
        self._garbled = []  # the beginnings of keys whose values cannot be read here

    @property
    def cut(self):
        return self.time.now < self.cut_until

    def reconnect(self):
        for watch in self.watches:
            watch.reconnect()

    def garble(self, start, span_s):
        def mend():
            self._garbled.remove(start)
            self.reconnect()

        self._garbled.append(start)
        self.reconnect()
        self.time.after(span_s, mend)

    def as_read(self, entries):
        if not (garbled := tuple(self._garbled)):
            return entries
        hit = [each for each in entries if each.value and each.key.startswith(garbled)]
        self.time.counts["unreadable records"] += len(hit)
        return [replace(each, value=b"\xc1") if each in hit else each for each in entries]


class FakeStore:
    """One process's connection."""

    name = "fake://"

    def __init__(self, link, life):
        self._link, self._life, self._server, self._time = link, life, link.server, link.time

    async def range(self, start, end, *, limit=0, reverse=False):
        found = await self.ranges([(start, end)])
        return Snapshot(found.revision, found.entries[:: -1 if reverse else 1][: limit or None])

    async def ranges(self, spans):
        found = await self._ask(lambda: self._server.read(spans))
        return replace(found, entries=self._link.as_read(found.entries))

    async def txn(self, conditions, ops):
        check_txn(conditions, ops)
        decided_at = self._life.worked_at.get(current_task().name, self._time.now)
        request = Request(conditions, ops, self._life.name, decided_at)
        if all(isinstance(op, Get) for op in ops):
            found = await self._ask(lambda: self._server.txn(request))
            return replace(found, entries=self._link.as_read(found.entries))
        return await self._write(request)

    async def grant(self, ttl_s):
        return await self._ask(lambda: self._server.grant(ttl_s))

    async def refresh(self, lease):
        return await self._ask(lambda: self._server.refresh(lease))

    async def revoke(self, lease):
        await self._ask(lambda: self._server.revoke(lease))

    async def compact(self, revision):
        if revision > await self._ask(lambda: self._server.revision):
            raise MeshError("cannot compact to a future revision")

    @asynccontextmanager
    async def follow(self, start, end):
        watch = Watch(self._link, self._life, start, end)
        try:
            yield watch.feed
        finally:
            watch.close()

    async def _ask(self, answer):
        link, time = self._link, self._time
        await self._life.step()
        if link.cut:
            await self._time_out()
        found = answer()
        await self._life.step(time.about(LATENCY_S))
        if link.cut:  # the reply is held up on its way back
            await self._life.step(link.cut_until - time.now)
        elif time.now < link.lossy_until:
            await self._life.step(time.about(TIMEOUT_S))
        return found

    async def _write(self, request):
        """What timed out may commit, now or later."""
        link, time = self._link, self._time
        await self._life.step(ops=request.ops)
        if link.cut or (time.now < link.lossy_until and time.random() < 0.7):
            self._go_astray(request)
            await self._time_out()
        delay_s = time.about(LATENCY_S)
        reply = self._send(request, delay_s)
        await self._life.step(delay_s + time.about(LATENCY_S), request.ops)
        while not reply:  # on a real clock, timers that are overdue fire in any order
            await self._life.step(LATENCY_S)
        if isinstance(reply[0], Exception):
            raise reply[0]
        return reply[0]

    async def _time_out(self):
        await self._life.step(TIMEOUT_S)
        raise StoreUnreachable("the store does not answer")

    def _go_astray(self, request):
        time, fate = self._time, self._time.random()
        if fate < 0.5:
            time.counts["late writes"] += 1
            self._send(request, max(self._link.cut_until - time.now, TIMEOUT_S) + 6 * time.random() ** 2)
        elif fate < 0.8 and not self._link.cut:
            time.counts["lost replies"] += 1
            self._send(request, time.about(LATENCY_S))

    def _send(self, request, delay_s):
        """It lands whether or not its sender lives."""
        reply, restores = [], self._server.restores

        def land():
            self._server.in_flight -= 1
            try:
                if self._server.restores != restores:
                    raise StoreUnreachable("the store has been replaced")
                reply.append(self._server.txn(request))
            except (LeaseGone, StoreUnreachable) as refusal:
                reply.append(refusal)

        self._server.in_flight += 1
        self._time.after(delay_s, land)
        return reply


class Watch:
    """Feeds a complete listing of a range, and then its changes in order."""

    def __init__(self, link, life, start, end):
        self.feed = Feed()
        self._link, self._life, self._start, self._end = link, life, start, end
        self._revision = 0
        self._due, self._broken = False, True
        link.watches.append(self)
        link.server.watchers.append(self._notice)
        self._expect()

    def close(self):
        self._link.watches.remove(self)
        self._link.server.watchers.remove(self._notice)

    def reconnect(self):
        self._broken = True
        self._expect()

    def _notice(self, commit):
        if not self._due and self._within(commit):
            self._expect()

    def _within(self, commit):
        return [entry for entry in commit.entries if self._start <= entry.key < self._end]

    def _expect(self, at_least_s=0.0):
        self._due = True
        self._life.after(at_least_s + self._link.time.about(LATENCY_S), self._deliver)

    def _deliver(self):
        link, now = self._link, self._link.time.now
        self._due = False
        if link.cut:
            self._broken = True
            self._expect(link.cut_until - now)
        elif self._broken:
            self._broken, self._revision = False, link.server.revision
            listing = link.server.read([(self._start, self._end)])
            self.feed.publish_listing(replace(listing, entries=link.as_read(listing.entries)))
        else:
            self._catch_up(now - link.lag_s if now < link.stale_until else now)

    def _catch_up(self, until):
        changes = []
        for commit in self._link.server.history[self._revision - 1 :]:
            if commit.at > until:
                self._expect(min(commit.at - until, self._link.stale_until - self._link.time.now))
                break
            self._revision += 1
            changes += self._within(commit)
        try:
            self.feed.publish_changes(self._link.as_read(changes))
        except Break:
            self.reconnect()
