"""A member's disk, which survives everything. Each method is one atomic change."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from meshctl.model.copies import CURRENT, Copy, aside_slot
from tests.simulator.timeline import Timeline

EMPTY = 0
TORN = -1


class Failed(Exception):
    """An action could not be carried out."""


@dataclass(eq=False)
class Folder:
    """A state directory. A process goes on writing to it when it is renamed."""

    content: int = EMPTY  # the number of the last write that it holds
    there: bool = True


class Disk:
    def __init__(self, time: Timeline) -> None:
        self.copies: dict[str, dict[str, Copy]] = {}
        self.folders: dict[tuple[str, str], Folder] = {}
        self.full_until = 0.0
        self._time = time

    def find(self, id: str, slot: str) -> Copy | None:
        return self.copies.get(id, {}).get(slot)

    def make(self, copy: Copy) -> None:
        self._need_room()
        self._put(copy, Folder())

    def relabel(self, id: str, slot: str, **fields: Any) -> None:
        self._need_room()
        self.copies[id][slot] = replace(self.copies[id][slot], **fields)

    def unseal(self, id: str) -> None:
        """Needs no room."""
        self.copies[id][CURRENT] = replace(self.copies[id][CURRENT], sealed_for=None)

    def rename(self, id: str, slot: str, to: str) -> None:
        copy, folder = self.remove(id, slot)
        self._put(replace(copy, slot=to), folder)

    def set_current_aside(self, id: str) -> None:
        if copy := self.find(id, CURRENT):
            slot = aside_slot(copy)
            while slot in self.copies[id]:
                slot += "-again"
            self.rename(id, CURRENT, slot)

    def remove(self, id: str, slot: str) -> tuple[Copy, Folder]:
        copy = self.copies[id].pop(slot)
        if not self.copies[id]:
            del self.copies[id]
        return copy, self.folders.pop((id, slot))

    def show(self, folder: Folder, *, there: bool) -> None:
        """The directory vanishes or is back, as with a volume that is unmounted."""
        folder.there = there
        for (id, slot), each in self.folders.items():
            if each is folder:
                self.copies[id][slot] = replace(self.copies[id][slot], intact=there)

    def _put(self, copy: Copy, folder: Folder) -> None:
        self.copies.setdefault(copy.id, {})[copy.slot] = copy
        self.folders[copy.id, copy.slot] = folder

    def _need_room(self) -> None:
        if self._time.now < self.full_until:
            raise Failed("no space left on device")
