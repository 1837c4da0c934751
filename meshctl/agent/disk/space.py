"""How much disk the copies take, and giving up spare ones when a move needs the room."""

import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from meshctl.agent.local import Local
from meshctl.model.copies import CURRENT, Copy
from meshctl.sched.worker.spares import expendable
from meshctl.transfer.tree import tree_bytes

MEASURE_EVERY_S = 30.0
# Walking a large tree is not free: it gets at most this share of a core.
MEASURING_SHARE = 0.002


class Sizes:
    def __init__(self, local: Local) -> None:
        self._local = local
        self._bytes: dict[Copy, int] = {}

    def of_state(self, id: str) -> int:
        copy = self._local.copy(id, CURRENT)
        return self._bytes.get(copy, 0) if copy else 0

    @property
    def reclaimable(self) -> int:
        return sum(self._bytes.get(copy, 0) for copy in expendable(self._local.doc, self._local.holdings))

    async def keep_measuring(self) -> None:
        local = self._local
        while True:
            began = trio.current_time()
            copies = [copy for slots in local.copies.values() for copy in slots.values()]
            # A sealed copy does not change.
            known = {copy: self._bytes[copy] for copy in copies if copy.sealed_for and copy in self._bytes}
            walks = {copy: await _walk(local, copy) for copy in copies if copy not in known}
            self._bytes = known | {copy: walk.size for copy, walk in walks.items()}
            await trio.sleep(max(sum(walk.cpu_s for walk in walks.values()) / MEASURING_SHARE, 3))
            with trio.move_on_at(began + MEASURE_EVERY_S):
                await local.bell.until(self._has_unmeasured)
                await trio.sleep(1)  # not while a move's program is down

    def _has_unmeasured(self) -> bool:
        return any(slots[CURRENT] not in self._bytes for slots in self._local.copies.values() if CURRENT in slots)


async def make_room(local: Local, short_bytes: int) -> bool:
    """Deletes spare copies, oldest first, but only if that frees enough."""
    try:
        spares = sorted(expendable(local.doc, local.holdings), key=local.shelf.sealed_at)
    except OSError:
        return False
    chosen = []
    for copy in spares:
        if short_bytes > 0:
            chosen.append(copy)
            short_bytes -= (await _walk(local, copy)).size
    if short_bytes > 0:
        return False
    for copy in chosen:
        if copy.id not in local.busy and copy in expendable(local.doc, local.holdings):
            async with local.holding(copy.id):
                await local.on_shelf(copy.id, partial(local.shelf.discard, copy.id, copy.slot))
    await local.empty_trash()
    return True


class _Walk(NamedTuple):
    size: int
    cpu_s: float  # not wall time, which on a loaded machine says nothing of the tree


async def _walk(local: Local, copy: Copy) -> _Walk:
    def walk() -> _Walk:
        began, size = time.thread_time(), 0
        with suppress(OSError):
            size = tree_bytes(local.shelf.state(copy.id, copy.slot))
        return _Walk(size, time.thread_time() - began)

    return await trio.to_thread.run_sync(walk, abandon_on_cancel=True)
