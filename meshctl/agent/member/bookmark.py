"""How far a member has got in the store: the revision of its last report, kept in its data directory.

A store that has an earlier report was restored from a backup. A directory that has an earlier bookmark is an old copy.
"""

import logging

import trio

from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View

SAVE_EVERY_S = 1.0

log = logging.getLogger(__name__)


class Bookmark:
    def __init__(self, view: View, machine: Machine, data_dir: str) -> None:
        self._view, self._machine, self._path = view, machine, f"{data_dir}/bookmark"
        saved = (machine.disk.read(self._path) or b"").strip()
        self.revision = self._saved = int(saved) if saved.isdigit() else 0
        self._moved = trio.Event()

    def move_to(self, revision: int) -> None:
        self.revision = revision
        self._moved.set()

    async def keep(self) -> None:
        while True:
            await self._moved.wait()
            with trio.move_on_after(SAVE_EVERY_S):  # a sync of our own would lengthen the gap
                await self._view.bell.until(lambda: not self._is_handing_off())
            self._moved = trio.Event()
            await self.save()
            await trio.sleep(SAVE_EVERY_S)

    async def save(self) -> None:
        """A bookmark that stays behind raises no false alarm about the store, so a disk that fails stops nothing."""
        if (revision := self.revision) == self._saved:
            return
        try:
            await self._machine.clock.in_thread(lambda: self._machine.disk.write(self._path, b"%d\n" % revision))
            self._saved = revision
        except OSError as error:
            log.debug("cannot write %s: %s", self._path, error)

    def _is_handing_off(self) -> bool:
        moves = self._view.doc.moves.values()
        return any(move.phase != "copying" and self._view.member in (move.source, move.target) for move in moves)
