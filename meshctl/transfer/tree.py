"""Walks, measures and removes trees of any depth, and never follows a link. Everything here blocks."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from meshctl.base.files import make_directories
from meshctl.base.reserved import CHECKPOINT

# What a call meets when its entry was removed, or swapped for another type.
VANISHED = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ESTALE})


def open_entry(name: bytes | Path, parent: int | None, flags: int = 0) -> int:
    """Open for reading, without following a link, waiting on a pipe or, where allowed, setting the access time."""
    flags |= os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        return os.open(name, flags | os.O_NOATIME, dir_fd=parent)
    except PermissionError:
        return os.open(name, flags, dir_fd=parent)


def parent_of(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def shown(path: bytes) -> str:
    """A path as text that any terminal and encoder takes."""
    text = path.decode(errors="backslashreplace") or "."
    return text if len(text) <= 300 else f"{text[:150]}...{text[-150:]}"


def _checked(name: bytes) -> bytes:
    if name in (b"", b".", b"..") or b"\0" in name:
        raise ValueError("the path is not a plain one inside the tree")
    return name


class Tree:
    """Reaches entries one name at a time from an open root, so no path leads out of it.

    With `unlock`, a directory that its owner may not change is made changeable as it is entered.
    """

    def __init__(self, root: Path | bytes, parent: int | None = None, *, unlock: bool = False) -> None:
        self._unlock = unlock
        self.root = self._enter(root, parent)
        self._path, self._fd = b"", os.dup(self.root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)
        os.close(self.root)

    def directory(self, path: bytes) -> int:
        """A descriptor that is valid until the next call."""
        if path == self._path:
            return self._fd
        if self._path and path.startswith(self._path + b"/"):
            fd, names = os.dup(self._fd), path[len(self._path) + 1 :].split(b"/")
        else:
            fd, names = os.dup(self.root), path.split(b"/") if path else []
        for name in names:
            try:
                child = self._enter(_checked(name), fd)
            finally:
                os.close(fd)
            fd = child
        os.close(self._fd)
        self._path, self._fd = path, fd
        return fd

    def locate(self, path: bytes) -> tuple[int, bytes]:
        """The directory that holds `path`, and its name there."""
        parent, slash, name = path.rpartition(b"/")
        if slash:
            _checked(parent)
        return self.directory(parent), _checked(name)

    def open(self, path: bytes) -> int:
        parent, name = self.locate(path)
        return open_entry(name, parent)

    def walk(self, denied: Callable[[bytes], None] = lambda _: None) -> Iterator[tuple[bytes, os.stat_result]]:
        """Every entry, parents first. What vanishes is left out; a directory that cannot be read goes to `denied`."""
        yield b"", os.fstat(self.root)
        pending = [b""]
        while pending:
            directory = pending.pop()
            try:
                yield from self._list(directory, pending)
            except PermissionError:
                denied(directory)
            except OSError as error:
                if error.errno not in VANISHED:
                    raise

    def _list(self, directory: bytes, pending: list[bytes]) -> Iterator[tuple[bytes, os.stat_result]]:
        prefix = directory + b"/" if directory else b""
        for name in sorted(map(os.fsencode, os.listdir(self.directory(directory)))):
            parent = self.directory(directory)
            try:
                status = os.lstat(name, dir_fd=parent)
            except FileNotFoundError:
                continue
            if stat.S_ISDIR(status.st_mode):
                pending.append(prefix + name)
            yield prefix + name, status

    def _enter(self, name: bytes | Path, parent: int | None) -> int:
        if self._unlock:
            status = os.lstat(name, dir_fd=parent)
            if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                change_mode(name, parent, status.st_mode | stat.S_IRWXU)
        return open_entry(name, parent, os.O_DIRECTORY)


class FilesOnly(Tree):
    """A state without the checkpoint of its program's memory, which holds its secrets and only a member can use."""

    def walk(self, denied: Callable[[bytes], None] = lambda _: None) -> Iterator[tuple[bytes, os.stat_result]]:
        return (entry for entry in super().walk(denied) if entry[0].partition(b"/")[0] != CHECKPOINT.encode())


def open_to_write(root: Path) -> Tree:
    """Makes it if need be, in the place of anything that is no directory."""
    make_directories(root.parent)
    if root.is_symlink() or not root.is_dir():
        root.unlink(missing_ok=True)
        root.mkdir(stat.S_IRWXU)
    return Tree(root, unlock=True)


def change_mode(name: bytes | Path, parent: int | None, mode: int) -> None:
    """chmod that cannot be led through a link, for an entry that may not be opened."""
    fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
    try:
        os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(mode))
    finally:
        os.close(fd)


def tree_bytes(root: Path) -> int:
    """The disk space that a tree takes, hard links counted once; 0 if it is missing."""
    total, linked = 0, set()
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), Tree(root) as tree:
        for _, status in tree.walk():
            if status.st_nlink > 1:
                if (status.st_dev, status.st_ino) in linked:
                    continue
                linked.add((status.st_dev, status.st_ino))
            total += status.st_blocks * 512
    return total


def remove_tree(root: Path) -> None:
    """Remove whatever is at `root`, if anything."""
    remove_entry(root, None)


def remove_entry(name: bytes | Path, parent: int | None, step: Callable[[], None] = lambda: None) -> None:
    try:
        mode = os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISDIR(mode):
        os.unlink(name, dir_fd=parent)
        return
    with Tree(name, parent, unlock=True) as tree:
        _empty(tree, step)
    os.rmdir(name, dir_fd=parent)


def _empty(tree: Tree, step: Callable[[], None]) -> None:
    directories = []
    for path, status in tree.walk():
        step()
        if stat.S_ISDIR(status.st_mode):
            directories.append(path)
        else:
            parent, name = tree.locate(path)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=parent)
    for path in reversed(directories[1:]):
        step()
        parent, name = tree.locate(path)
        os.rmdir(name, dir_fd=parent)
