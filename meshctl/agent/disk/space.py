"""How much disk the copies take, and giving up spare ones when a move needs the room."""

import math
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
LEAST_PAUSE_S = 3.0
# Walking a large tree is not free: it gets at most this share of a core.
MEASURING_SHARE = 0.002
# Counting the spare copies again waits this long for each copy that there is.
RECOUNT_S_A_COPY = 0.002
AT_REST_A_WALK = 32


class _Walk(NamedTuple):
    sizes: dict[Copy, int]
    cpu_s: float  # not wall time, which on a loaded machine says nothing of the tree

    @property
    def pause_s(self) -> float:
        return max(self.cpu_s / MEASURING_SHARE, LEAST_PAUSE_S)


class Space:
    def __init__(self, view: View, copies: Copies, locks: Locks, clock: Clock) -> None:
        self._view, self._copies, self._locks, self._clock = view, copies, locks, clock
        self._bytes: dict[Copy, int] = {}  # of live instances; the inventory has the others
        self._reclaimable, self._recount_at = 0, -math.inf

    def of_state(self, id: str) -> int:
        copy = self._copies.find(id, CURRENT)
        return self._bytes.get(copy, 0) if copy else 0

    @property
    def reclaimable(self) -> int:
        if (now := trio.current_time()) >= self._recount_at:
            at_rest = self._view.inventory.sizes
            self._reclaimable = sum(at_rest.get(copy.id, self._bytes).get(copy, 0) for copy in self._spares())
            self._recount_at = now + RECOUNT_S_A_COPY * len(self._copies.by_id)
        return self._reclaimable

    async def keep_measuring(self) -> None:
        while True:
            began = trio.current_time()
            copies = self._live()
            # A sealed copy does not change.
            known = {copy: self._bytes[copy] for copy in copies if copy.sealed_for and copy in self._bytes}
            walk = await self._walk([copy for copy in copies if copy not in known])
            self._bytes = known | walk.sizes
            await trio.sleep(walk.pause_s)
            with trio.move_on_at(began + MEASURE_EVERY_S):
                await self._view.bell.until(self._has_unmeasured)
                await trio.sleep(1)  # not while a move's program is down

    async def measure_those_at_rest(self) -> None:
        """Each once, and the latest first. A backlog, as an agent starts with, is worked off slowly."""
        inventory, bell = self._view.inventory, self._view.bell
        waiting = inventory.unmeasured
        while True:
            await bell.until(lambda: waiting)
            ids = [waiting.popitem()[0] for _ in range(min(len(waiting), AT_REST_A_WALK))]
            walk = await self._walk(self._copies_of(ids))
            for id in ids:
                inventory.measured(id, {copy: size for copy, size in walk.sizes.items() if copy.id == id})
            bell.ring()
            with trio.move_on_after(walk.pause_s):
                await bell.until(partial(lambda known: len(waiting) > known, len(waiting)))

    async def make_room(self, short_bytes: int) -> bool:
        """Deletes spare copies, oldest first, but only if that frees enough."""
        dirs = self._copies.dirs
        chosen = []
        for copy in sorted(self._spares(), key=lambda copy: copy.taken_at or 0.0):
            if short_bytes > 0:
                chosen.append(copy)
                short_bytes -= (await self._walk([copy])).sizes[copy]
        if short_bytes > 0:
            return False
        for copy in chosen:
            still_spare = expendable(self._view.doc, {copy.id: self._copies.by_id.get(copy.id, {})})
            if copy.id not in self._locks.taken and copy in still_spare:
                async with self._locks.locked(copy.id):
                    await self._copies.change(copy.id, partial(dirs.discard, copy.id, copy.slot))
        await self._copies.empty_trash()
        return True

    def _spares(self) -> list[Copy]:
        return expendable(self._view.doc, self._copies.by_id)

    def _has_unmeasured(self) -> bool:
        return any(copy.slot == CURRENT and copy not in self._bytes for copy in self._live())

    def _live(self) -> list[Copy]:
        return self._copies_of(sorted(self._view.inventory.live))

    def _copies_of(self, ids: list[str]) -> list[Copy]:
        return [copy for id in ids for copy in self._copies.by_id.get(id, {}).values()]

    async def _walk(self, copies: list[Copy]) -> _Walk:
        def walk() -> _Walk:
            began, sizes = time.thread_time(), dict.fromkeys(copies, 0)
            for copy in copies:
                with suppress(OSError):
                    sizes[copy] = self._copies.dirs.size_of(copy)
            return _Walk(sizes, time.thread_time() - began)

        return await self._clock.in_thread(walk, abandon_on_cancel=True) if copies else _Walk({}, 0.0)
