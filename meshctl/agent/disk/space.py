"""How much disk the copies take, and giving up spare ones when a move needs the room."""

import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.locks import Locks
from meshctl.agent.machine import Clock
from meshctl.agent.member.view import View
from meshctl.model.copies import CURRENT, Copy
from meshctl.sched.worker.spares import expendable

MEASURE_EVERY_S = 30.0
# Walking a large tree is not free: it gets at most this share of a core.
MEASURING_SHARE = 0.002


class _Walk(NamedTuple):
    size: int
    cpu_s: float  # not wall time, which on a loaded machine says nothing of the tree


class Space:
    def __init__(self, view: View, copies: Copies, locks: Locks, clock: Clock) -> None:
        self._view, self._copies, self._locks, self._clock = view, copies, locks, clock
        self._bytes: dict[Copy, int] = {}

    def of_state(self, id: str) -> int:
        copy = self._copies.find(id, CURRENT)
        return self._bytes.get(copy, 0) if copy else 0

    @property
    def reclaimable(self) -> int:
        return sum(self._bytes.get(copy, 0) for copy in self._spares())

    async def keep_measuring(self) -> None:
        while True:
            began = trio.current_time()
            copies = [copy for slots in self._copies.by_id.values() for copy in slots.values()]
            # A sealed copy does not change.
            known = {copy: self._bytes[copy] for copy in copies if copy.sealed_for and copy in self._bytes}
            walks = {copy: await self._walk(copy) for copy in copies if copy not in known}
            self._bytes = known | {copy: walk.size for copy, walk in walks.items()}
            await trio.sleep(max(sum(walk.cpu_s for walk in walks.values()) / MEASURING_SHARE, 3))
            with trio.move_on_at(began + MEASURE_EVERY_S):
                await self._view.bell.until(self._has_unmeasured)
                await trio.sleep(1)  # not while a move's program is down

    async def make_room(self, short_bytes: int) -> bool:
        """Deletes spare copies, oldest first, but only if that frees enough."""
        dirs = self._copies.dirs
        try:
            spares = sorted(self._spares(), key=dirs.sealed_at)
        except OSError:
            return False
        chosen = []
        for copy in spares:
            if short_bytes > 0:
                chosen.append(copy)
                short_bytes -= (await self._walk(copy)).size
        if short_bytes > 0:
            return False
        for copy in chosen:
            if copy.id not in self._locks.taken and copy in self._spares():
                async with self._locks.locked(copy.id):
                    await self._copies.change(copy.id, partial(dirs.discard, copy.id, copy.slot))
        await self._copies.empty_trash()
        return True

    def _spares(self) -> list[Copy]:
        return expendable(self._view.doc, self._copies.by_id)

    def _has_unmeasured(self) -> bool:
        return any(slots[CURRENT] not in self._bytes for slots in self._copies.by_id.values() if CURRENT in slots)

    async def _walk(self, copy: Copy) -> _Walk:
        def walk() -> _Walk:
            began, size = time.thread_time(), 0
            with suppress(OSError):
                size = self._copies.dirs.size_of(copy)
            return _Walk(size, time.thread_time() - began)

        return await self._clock.in_thread(walk, abandon_on_cancel=True)
