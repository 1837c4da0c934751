"""A disk in memory. Each change is one step, and a fault can fall before any.

A power cut takes what a program has written and nobody has synced. All else survives.
"""

import errno
from dataclasses import dataclass
from typing import NamedTuple

from tests.fakes.life import WALL_AT_START

EMPTY = 0
TORN = -1


@dataclass(eq=False)
class Folder:
    """A program's directory. A process goes on writing to it when it is renamed."""

    content: int = EMPTY  # the number of the last write that it holds
    synced: int = EMPTY  # what a power cut leaves of that
    sync_failed: bool = False
    there: bool = True  # or else it has vanished, as with a volume that is unmounted


class Mark(NamedTuple):
    value: str
    at: float


class FakeDisk:
    """A directory is a dict of bytes, marks, folders and directories."""

    def __init__(self, time):
        self.full_until = self.read_only_until = 0.0
        self.before_change = lambda: None
        self._time, self._root = time, {}

    def find(self, path):
        node = self._root
        for name in path[1:].split("/"):
            node = node.get(name) if type(node) is dict else None
        return node

    @property
    def read_only(self):
        return self._time.now < self.read_only_until

    def need_to_write(self):
        if self.read_only:
            raise OSError(errno.EROFS, "Read-only file system")

    def need_room(self):
        self.need_to_write()
        if self._time.now < self.full_until:
            raise OSError(errno.ENOSPC, "No space left on device")

    def names_in(self, path):
        node = self.find(path)
        if isinstance(node, Folder):
            return ["content"] if node.there and node.content != EMPTY else []
        return list(node) if type(node) is dict else []

    def is_dir(self, path):
        node = self.find(path)
        return node.there if isinstance(node, Folder) else type(node) is dict

    def read(self, path):
        return self.find(path)

    def write(self, path, data):
        self._put(path, data)

    def read_mark(self, path):
        return (mark := self.find(path)) and mark.value

    def marked_at(self, path):
        if (mark := self.find(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such mark")
        return mark.at

    def mark(self, path, value):
        self.unmark(path)
        self._put(path, Mark(value, WALL_AT_START + self._time.now))

    def unmark(self, path):
        directory, name = self._about_to_change(path)
        directory.pop(name, None)

    def make_dirs(self, path):
        if path and self.find(path) is None:
            self.make_dirs(path.rpartition("/")[0])
            self._put(path, {})

    def make_private_dir(self, path, user):
        if self.is_dir(path):
            raise FileExistsError(errno.EEXIST, "File exists")
        self._put(path, Folder() if path.endswith("/state") else {})

    def hand_over(self, path, user, former_user):
        """Its files have no owners."""

    def rename(self, path, to):
        directory, name = self._about_to_change(path)
        other, new_name = self._parent(to)
        if name not in directory:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        if other.get(new_name):
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        other[new_name] = directory.pop(name)

    def sync(self, path):
        self._parent(f"{path}/.")

    def sync_tree(self, path):
        self.before_change()
        if isinstance(folder := self.find(path), Folder) and folder.there:
            folder.sync_failed = self.read_only
            self.need_to_write()
            folder.synced = folder.content

    def fault(self, path):
        return "read-only" if self.read_only else "full" if self._time.now < self.full_until else None

    def remove(self, path):
        if self.find(path) is not None:
            self.unmark(path)

    def remove_if_empty(self, path):
        if self.find(path) == {}:
            self.unmark(path)

    def size_of(self, path):
        return 4096 * self.is_dir(path)

    def fill(self, folder, content):
        """What a copy does to its target."""
        folder.content = folder.synced = content

    def _put(self, path, node):
        directory, name = self._about_to_change(path)
        self.need_room()
        directory[name] = node

    def _about_to_change(self, path):
        self.before_change()
        self.need_to_write()
        return self._parent(path)

    def _parent(self, path):
        above, _, name = path.rpartition("/")
        directory = self.find(above) if above else self._root
        if type(directory) is not dict:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        return directory, name
