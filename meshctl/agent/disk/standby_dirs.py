"""The standby copies on a member's disk. Everything here blocks, and one call runs at a time.

    standbys/PROGRAM/INDEX/first/state/     the tree that a sync writes to
                          /second/state/    is made equal to it after each
                          /label            which of the two is whole, and of what instant
                          /logs/            the instance's output, as of its last sync after a stop
    standbys/.commit                        the new labels of a unit, until each has been written

The label never names a tree that is being written to, so a crash at any point leaves a whole copy.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from meshctl.agent.disk.interface import Disk
from meshctl.model.codec import Undecodable, decode, encode
from meshctl.model.copies import STANDBY, Copy, Instant, standby_path
from meshctl.model.frozen import Frozen

Tree = Literal["first", "second"]


class _Label(Frozen, frozen=True):
    lineage: str
    epoch: int
    instant: Instant
    taken_at: float | None
    is_last: bool
    tree: Tree


class _Commit(Frozen, frozen=True):
    labels: dict[str, _Label]


class StandbyDirs:
    def __init__(self, disk: Disk, data_dir: str) -> None:
        self._disk, self._data_dir = disk, data_dir
        self._root, self._commit = f"{data_dir}/standbys", f"{data_dir}/standbys/.commit"

    def ids(self) -> list[str]:
        names_in = self._disk.names_in
        indexes = ((name, index) for name in names_in(self._root) for index in names_in(f"{self._root}/{name}"))
        return sorted(f"{name}:{index}" for name, index in indexes if index.isdecimal())

    def folder(self, id: str, tree: Tree | None = None) -> str:
        return standby_path(self._data_dir, id) + (f"/{tree}" if tree else "")

    def state(self, id: str, tree: Tree) -> str:
        return f"{self.folder(id, tree)}/state"

    def has(self, id: str, tree: Tree | None = None) -> bool:
        return self._disk.is_dir(self.state(id, tree) if tree else self.folder(id))

    def read(self, id: str) -> tuple[Copy, Tree] | None:
        """The whole copy, if there is one."""
        label = self._label(id)
        if label is None or not self.has(id, label.tree):
            return None
        when = {"instant": label.instant, "taken_at": label.taken_at, "is_last": label.is_last}
        return replace(Copy(id, STANDBY, label.lineage, label.epoch), **when), label.tree

    def open(self, id: str) -> None:
        """Before a sync. A label whose tree has vanished must not come to name a torn one."""
        self.finish_commit()
        if self._label(id) and not self.read(id):
            self.disown(id)
        for tree in ("first", "second"):
            self._disk.make_dirs(self.folder(id, tree))

    def commit(self, copies: Iterable[Copy], tree: Tree) -> None:
        """All of them, or none."""
        self.finish_commit()
        labels = {
            each.id: _Label(each.lineage, each.epoch, each.instant, each.taken_at, each.is_last, tree)
            for each in copies
            if each.instant
        }
        if len(labels) > 1:
            self._disk.write(self._commit, encode(_Commit(labels)))
            self.finish_commit()
        else:
            self._write(labels)

    def disown(self, id: str) -> None:
        """From here on, none of its trees is a copy."""
        self.finish_commit()
        self._disk.unmark(f"{self.folder(id)}/label")

    def keep_logs(self, id: str) -> None:
        """As the member's own, if it has none of that instance. They are not worth a failure."""
        with suppress(OSError):
            self._disk.make_dirs(f"{self._data_dir}/logs")
            self._disk.rename(f"{self.folder(id)}/logs", f"{self._data_dir}/logs/{id}")

    def remove(self, id: str) -> None:
        """What has been disowned. This alone may run beside other calls."""
        self._disk.remove(self.folder(id))

    def finish_commit(self) -> None:
        if labels := self._committed():
            self._write(labels)
            self._disk.unmark(self._commit)

    def _write(self, labels: dict[str, _Label]) -> None:
        for id, label in labels.items():
            if self.has(id):
                self._disk.write(f"{self.folder(id)}/label", encode(label))

    def _committed(self) -> dict[str, _Label]:
        data = self._disk.read(self._commit)
        try:
            return decode(_Commit, data, self._commit).labels if data else {}
        except Undecodable:
            return {}

    def _label(self, id: str) -> _Label | None:
        path = f"{self.folder(id)}/label"
        try:
            return self._committed().get(id) or decode(_Label, self._disk.read(path) or b"", path)
        except Undecodable:
            return None
