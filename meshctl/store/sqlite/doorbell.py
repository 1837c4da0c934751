"""Wakes other processes after a commit: the writer touches the file, and listeners hear that through inotify."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

import trio

_IN_ATTRIB = 0x4
_SAFETY_POLL_S = 2.0  # a writer may die between its commit and its ring
_DEAF_POLL_S = 0.1  # without inotify, whose instances are limited for each user


def ring(path: Path) -> None:
    with suppress(OSError):  # the commit stands, and the poll will find it
        os.utime(path)


class Doorbell:
    def __init__(self, path: Path) -> None:
        libc = ctypes.CDLL(None)
        self._fd: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd >= 0 and libc.inotify_add_watch(self._fd, os.fsencode(path), _IN_ATTRIB) < 0:
            self.close()

    async def wait(self, at_most_s: float) -> None:
        """Return once the bell has rung since the last wait, or sooner."""
        if self._fd < 0:
            await trio.sleep(min(at_most_s, _DEAF_POLL_S))
            return
        with trio.move_on_after(min(at_most_s, _SAFETY_POLL_S)):
            await trio.lowlevel.wait_readable(self._fd)
        with suppress(BlockingIOError):
            os.read(self._fd, 4096)

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
