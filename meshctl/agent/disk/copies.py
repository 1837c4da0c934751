"""What the member knows to be on its disk. Every change goes through here, so that this stays true."""

import logging
from collections.abc import Callable

import trio

from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.machine import Clock
from meshctl.agent.member.view import View
from meshctl.model.copies import Copy
from meshctl.model.errors import MeshError

log = logging.getLogger(__name__)


class Copies:
    def __init__(self, view: View, dirs: StateDirs, clock: Clock) -> None:
        self.dirs = dirs
        self.by_id = {id: slots for id in dirs.ids() if (slots := dirs.copies(id))}  # by instance, then slot
        self._view, self._clock = view, clock
        self._emptying = trio.Lock()

    def find(self, id: str, slot: str) -> Copy | None:
        return self.by_id.get(id, {}).get(slot)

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
            why = error.strerror or error
            raise MeshError(f"cannot write the state of {id} on {self._view.member}: {why}") from error
        finally:
            self.by_id[id] = found
            if not found:
                del self.by_id[id]
            self._view.inventory.touch(id)
            self._view.bell.ring()

    async def read_again(self, id: str) -> None:
        await self.change(id, lambda: None)

    async def empty_trash(self) -> None:
        async with self._emptying:
            try:
                await self._clock.in_thread(self.dirs.empty_trash, abandon_on_cancel=True)
            except OSError as error:
                log.warning("cannot delete an old copy: %s", error)
