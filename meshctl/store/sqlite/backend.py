"""The embedded store: one SQLite file that the agents and commands on one machine share."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, closing
from functools import partial
from typing import TypeVar

import trio

from meshctl.model.errors import StoreUnreachable
from meshctl.store.feed import Break, Feed, open_feed
from meshctl.store.interface import DEADLINE_S, Condition, Get, Op, Snapshot, TxnResult, Update
from meshctl.store.limits import check_txn, encode_span, encode_spans
from meshctl.store.settings import StoreSettings
from meshctl.store.sqlite.doorbell import Doorbell
from meshctl.store.sqlite.file import Access, Locked, SqliteFile
from meshctl.store.sqlite.tables import Changes, Span, Tables

T = TypeVar("T")


class SqliteStore:
    def __init__(self, settings: StoreSettings) -> None:
        self.name = settings.url
        self._file = SqliteFile(settings.path)
        self._one_thread = trio.CapacityLimiter(1)

    async def range(self, start: str, end: str, *, limit: int = 0, reverse: bool = False) -> Snapshot:
        span = encode_span(start, end)
        return await self._run(Access.READ, lambda tables: tables.read([span], limit, reverse))

    async def ranges(self, spans: Sequence[tuple[str, str]]) -> Snapshot:
        encoded = encode_spans(spans)
        return await self._run(Access.READ, lambda tables: tables.read(encoded))

    async def txn(self, conditions: Sequence[Condition], ops: Sequence[Op]) -> TxnResult:
        check_txn(conditions, ops)
        access = Access.READ if all(isinstance(op, Get) for op in ops) else Access.WRITE
        return await self._run(access, lambda tables: tables.txn(conditions, ops))

    async def grant(self, ttl_s: float) -> int:
        return await self._run(Access.LEASE, lambda tables: tables.grant(ttl_s))

    async def refresh(self, lease: int) -> bool:
        return await self._run(Access.LEASE, lambda tables: tables.refresh(lease))

    async def revoke(self, lease: int) -> None:
        await self._run(Access.WRITE, lambda tables: tables.revoke(lease))

    async def compact(self, revision: int) -> None:
        await self._run(Access.WRITE, lambda tables: tables.compact(revision))

    def follow(self, start: str, end: str) -> AbstractAsyncContextManager[AsyncIterator[Update]]:
        return open_feed(partial(self._watch, encode_span(start, end)))

    async def aclose(self) -> None:
        with trio.move_on_after(1, shield=True):
            await self._in_thread(self._file.close)

    async def _watch(self, span: Span, feed: Feed) -> None:
        listing, position, opening = await self._run(
            Access.READ, lambda tables: (tables.read([span]), tables.position, self._file.openings)
        )
        feed.publish_listing(listing)
        with closing(Doorbell(self._file.path)) as bell:
            while True:
                changes = await self._run(Access.READ, partial(self._changes, span, position, opening))
                feed.publish_changes(changes.entries)
                position = changes.position
                # Any transaction ends the overdue leases, so ours does if nobody else comes by.
                await bell.wait(changes.next_expiry_in_s)

    def _changes(self, span: Span, position: int, opening: int, tables: Tables) -> Changes:
        if opening != self._file.openings:
            raise Break
        return tables.changes(span, position)

    async def _run(self, access: Access, work: Callable[[Tables], T]) -> T:
        cause = "its disk does not answer"
        pause_s = 0.0005
        with trio.move_on_after(DEADLINE_S):
            while True:
                try:
                    return await self._in_thread(partial(self._file.run, access, work))
                except Locked:
                    cause = "another process keeps it locked"
                # SQLite's own waiting would keep our reads out, and backs off so far that a writer can starve.
                await trio.sleep(pause_s)
                pause_s = min(1.5 * pause_s, 0.005)
        raise StoreUnreachable(f"cannot reach the store {self.name}: {cause}")

    async def _in_thread(self, call: Callable[[], T]) -> T:
        # An abandoned thread keeps the limiter until it ends, so two never share the connection.
        return await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=self._one_thread)
