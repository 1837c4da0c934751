"""The part of `follow` that all back ends share: the queue to the reader, and starting again after a break."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Self

import trio

from meshctl.model.errors import MeshError, StoreUnreachable
from meshctl.store.interface import Entry, Snapshot, Update

MAX_BACKLOG_BYTES = 4 << 20
_ENTRY_OVERHEAD_BYTES = 256
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 1.0


class Break(Exception):
    """Changes were missed, so the reader needs a new listing."""


def weight(key_length: int, value: bytes | None) -> int:
    """Roughly what keeping one change costs, in bytes."""
    return key_length + len(value or b"") + _ENTRY_OVERHEAD_BYTES


class Feed:
    """Holds at most a listing and the changes since, merged, so that a busy reader catches up in one step."""

    def __init__(self) -> None:
        self._queue: deque[Update] = deque()
        self._backlog_bytes = 0
        self._arrived = trio.Event()
        self._has_listed = False
        self._refusal: MeshError | None = None

    def publish_listing(self, listing: Snapshot) -> None:
        self._queue.clear()
        self._backlog_bytes = 0
        self._has_listed = True
        self._queue.append(Update(listing.revision, listing.entries, complete=True))
        self._arrived.set()

    def publish_changes(self, changes: list[Entry]) -> None:
        if not changes:
            return
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            raise Break
        self._backlog_bytes += sum(weight(len(change.key), change.value) for change in changes)
        merged = self._queue.pop().entries if self._queue and not self._queue[-1].complete else []
        merged += changes
        self._queue.append(Update(changes[-1].revision, merged, complete=False))
        self._arrived.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update:
        await trio.lowlevel.checkpoint()
        while not self._queue:
            if self._refusal:
                raise self._refusal
            self._arrived = trio.Event()
            await self._arrived.wait()
        update = self._queue.popleft()
        if not update.complete:
            self._backlog_bytes = 0
        return update

    async def fill(self, source: Callable[["Feed"], Awaitable[None]]) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            began = trio.current_time()
            try:
                await source(self)
            except (Break, StoreUnreachable):
                pass
            except MeshError as error:
                if not self._has_listed:
                    self._refusal = error
                    self._arrived.set()
                    return
            lasted = trio.current_time() - began > _LONGEST_PAUSE_S
            pause_s = _FIRST_PAUSE_S if lasted else min(2 * pause_s, _LONGEST_PAUSE_S)
            await trio.sleep(pause_s)


@asynccontextmanager
async def open_feed(source: Callable[[Feed], Awaitable[None]]) -> AsyncIterator[Feed]:
    """Run `source`, which publishes a listing and then changes, again whenever it ends."""
    feed = Feed()
    failure: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(feed.fill, source)
            try:
                yield feed
            except BaseException as error:  # kept from the nursery, which would wrap it in a group
                failure = error
            nursery.cancel_scope.cancel()
    finally:
        if failure is not None:
            raise failure
