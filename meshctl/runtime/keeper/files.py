"""The keeper's files: its socket, its records, and its wardens' sockets and last words.

They lie in `keeper/` in the data directory. What that disk will not take, as it is full or read-only, goes to an
*overflow* directory in memory, so that programs can still be started, stopped and adopted. A name there hides the same
name on the disk, and an empty file there stands for one that could not be removed. A reboot ends every process that
these files describe, so the overflow need not outlast one.
"""

import contextlib
import os
import socket
import stat
import zlib
from collections.abc import Callable

_MEMORY = "/dev/shm"


def overflow_of(folder: str) -> str:
    """A copy of the folder has another."""
    found, path = os.stat(folder), os.fsencode(os.path.realpath(folder))
    return f"{_MEMORY}/meshctl-keeper-{found.st_dev:x}-{found.st_ino:x}-{zlib.crc32(path):08x}"


def find(name: str, folder: str = ".") -> str:
    """The path of what counts under that name, which need not exist."""
    overflow = _overflow(folder)
    return f"{overflow}/{name}" if overflow and os.path.lexists(f"{overflow}/{name}") else f"{folder}/{name}"


def names() -> set[str]:
    overflow = _overflow(".")
    return {*os.listdir(), *(os.listdir(overflow) if overflow else ())}


def write(name: str, text: str, *, durable: bool = False) -> None:
    def make(path: str) -> None:
        with open(path, "w") as file:
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    _put(name, make)
    if durable:
        folder = os.open(".", os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # then it is in the overflow
                os.fsync(folder)
        finally:
            os.close(folder)


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)

    def make(path: str) -> None:
        nonlocal listener
        listener.close()  # one that is bound cannot be bound again
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen()

    _put(name, make)
    return listener


def remove(name: str) -> None:
    with contextlib.suppress(OSError):
        try:
            if os.path.lexists(name):
                os.unlink(name)
        except OSError:
            _put_in_overflow(name, lambda path: open(path, "w").close())
        else:
            _drop_from_overflow(name)


def _put(name: str, make: Callable[[str], None]) -> None:
    try:
        _make_whole(name, make)
    except OSError as error:
        try:
            _put_in_overflow(name, make)
        except OSError:
            raise error from None
    else:
        _drop_from_overflow(name)


def _make_whole(path: str, make: Callable[[str], None]) -> None:
    try:
        make(f"{path}.new")
        os.replace(f"{path}.new", path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(f"{path}.new")
        raise


def _put_in_overflow(name: str, make: Callable[[str], None]) -> None:
    if (overflow := _overflow(".")) is None:
        os.mkdir(overflow := overflow_of("."), 0o700)
    _make_whole(f"{overflow}/{name}", make)


def _drop_from_overflow(name: str) -> None:
    if overflow := _overflow("."):
        with contextlib.suppress(OSError):
            os.unlink(f"{overflow}/{name}")
            os.rmdir(overflow)


def _overflow(folder: str) -> str | None:
    """If there is one. Any user can make a directory of that name, and records hold commands."""
    with contextlib.suppress(OSError):
        found = os.lstat(path := overflow_of(folder))
        if (found.st_mode, found.st_uid) == (stat.S_IFDIR | 0o700, os.stat(folder).st_uid):
            return path
    return None
