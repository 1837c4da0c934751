"""What the member knows to be on its disk. Every change goes through here, so that this stays true."""

import errno
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.machine import Clock
from meshctl.agent.member.view import View
from meshctl.model.copies import CURRENT, INCOMING, Copy, DiskFault
from meshctl.model.errors import MeshError
from meshctl.model.process import Process

_FAULTS: dict[int | None, DiskFault] = {errno.ENOSPC: "full", errno.EDQUOT: "full", errno.EROFS: "read-only"}

log = logging.getLogger(__name__)


class Copies:
    def __init__(self, view: View, dirs: StateDirs, clock: Clock) -> None:
        self.dirs = dirs
        self.by_id = {id: slots for id in dirs.ids() if (slots := dirs.copies(id))}  # by instance, then slot
        # By instance: the current copy as this agent has sealed or unsealed it. That counts, whatever the disk took.
        self.seals: dict[str, Copy] = {}
        self.synced: dict[str, Process] = {}  # by instance: the ended process whose writes have been seen to
        self._refused: DiskFault | None = None  # by the last write that failed
        self._still_marked: set[str] = set()  # unsealed, though the disk did not let the mark go
        self._view, self._clock = view, clock
        self._emptying = trio.Lock()

    def find(self, id: str, slot: str) -> Copy | None:
        return self.by_id.get(id, {}).get(slot)

    def newest_state(self, id: str) -> str | None:
        """The directory from which a copy that is to arrive can take most."""
        kept = [copy for copy in self.by_id.get(id, {}).values() if copy.slot != INCOMING and copy.intact]
        return self.dirs.state(id, max(kept, key=lambda copy: copy.epoch).slot) if kept else None

    async def change(self, id: str, change: Callable[[], object]) -> None:
        """Makes a change to an instance's copies, and reads back what is there, whether or not it worked."""
        found = self.by_id.get(id, {})

        def work() -> None:
            nonlocal found
            try:
                change()
            finally:
                found = self.dirs.copies(id)

        try:
            await self._clock.in_thread(work)
        except OSError as error:
            why, self._refused = error.strerror or error, _FAULTS.get(error.errno, self._refused)
            raise MeshError(f"cannot write the state of {id} on {self._view.member}: {why}") from error
        finally:
            self.by_id[id] = self._with_seal(id, found)
            if not found:
                del self.by_id[id]
            self._view.inventory.touch(id)
            self._view.bell.ring()

    async def seal(self, id: str, move: str) -> None:
        self._still_marked.discard(id)
        await self._set_seal(id, move, partial(self.dirs.seal, id, move))

    async def unseal(self, id: str) -> None:
        if not await self._set_seal(id, None, partial(self.dirs.unseal, id)):
            self._still_marked.add(id)
        if self.by_id[id][CURRENT].sealed_for:  # that mark would make a copy count that is being written to
            raise MeshError(f"cannot unseal the state of {id} on {self._view.member}")

    async def sync(self, id: str, process: Process) -> None:
        await self._try_once(id, partial(self.dirs.sync, id))
        self.synced[id] = process

    async def keep(self, id: str, move: str) -> None:
        self.seals.pop(id, None)
        await self._try_once(id, partial(self.dirs.keep, id, move))

    async def find_fault(self) -> DiskFault | None:
        """A quota shows only in a write that fails, and then counts until one works."""
        if fault := self.dirs.fault():
            return fault
        if self._refused:
            with suppress(OSError):
                await self._clock.in_thread(self.dirs.try_writing, abandon_on_cancel=True)
                self._refused = None
        return self._refused

    async def remove_stale_marks(self) -> None:
        """Once the disk takes writes again, or a later agent would take a copy that was written to for a sealed one."""
        for id in sorted(self._still_marked & self.seals.keys()):
            if await self._try_once(id, partial(self.dirs.unseal, id)):
                self._still_marked.discard(id)

    async def read_again(self, id: str) -> None:
        await self.change(id, lambda: None)

    async def empty_trash(self) -> None:
        async with self._emptying:
            try:
                await self._clock.in_thread(self.dirs.empty_trash, abandon_on_cancel=True)
            except OSError as error:
                log.warning("cannot delete an old copy: %s", error)

    async def _set_seal(self, id: str, move: str | None, write: Callable[[], None]) -> bool:
        """Needs no write to work, so that a program can leave a disk that fails, or start there again."""
        self.seals[id] = replace(self.by_id[id][CURRENT], sealing=move)
        return await self._try_once(id, write)

    def _with_seal(self, id: str, found: dict[str, Copy]) -> dict[str, Copy]:
        told, copy = self.seals.get(id), found.get(CURRENT)
        if told and copy and (told.lineage, told.epoch) == (copy.lineage, copy.epoch):
            return found | {CURRENT: replace(copy, sealing=told.sealing)}
        self.seals.pop(id, None)
        return found

    async def _try_once(self, id: str, change: Callable[[], None]) -> bool:
        """Returns whether it worked. After a sync that has failed, another may succeed though the data is lost."""
        try:
            await self.change(id, change)
        except MeshError as error:
            log.warning("%s", error)
            return False
        return True
