"""When an unchanged inode status proves unchanged content.

It does if every write that our read could miss must move the change time, which no program can set. So:

- The change time is already old, or a later write could get the same coarse time. The margin also outlasts
  direct writes, which are stamped when they are queued.
- No buffered write is under way: it is stamped before it copies its data.
- No page is dirty, since a mapping writes to a dirty page without a fault. Writeback protects the page again,
  and the next fault stamps the file; but only on the filesystems named here, and never on tmpfs.
"""

import contextlib
import os
import struct
import time
from collections.abc import Callable

from xxhash import xxh3_128_intdigest

from meshctl.base import syscalls

SETTLE_NS = 1_000_000_000
EXT4, XFS, BTRFS = 0xEF53, 0x58465342, 0x9123683E
_STAMPING_FILESYSTEMS = frozenset({EXT4, XFS, BTRFS})
_WINDOW_BYTES = 32 << 20
_STATUS = struct.Struct("QQQQQ")
_LOW_BITS = (1 << 64) - 1


def stamp(status: os.stat_result) -> int:
    mtime, ctime = status.st_mtime_ns & _LOW_BITS, status.st_ctime_ns & _LOW_BITS
    return xxh3_128_intdigest(_STATUS.pack(status.st_dev, status.st_ino, status.st_size, mtime, ctime))


def settles_at_ns(status: os.stat_result) -> int:
    whole_seconds = status.st_ctime_ns % 10**9 == 0  # Small ext4 inodes keep no fractions.
    return status.st_ctime_ns + SETTLE_NS + whole_seconds * 10**9


class Prover:
    """Gives the stamp that will vouch for what is read next, or None. `status` must have just been taken."""

    waits_for_disk = True

    def __init__(self) -> None:
        self._stamping: dict[int, bool] = {}

    def trusts(self, fd: int, status: os.stat_result) -> bool:
        if status.st_dev not in self._stamping:
            self._stamping[status.st_dev] = syscalls.filesystem_magic(fd) in _STAMPING_FILESYSTEMS
        return self._stamping[status.st_dev]

    def vouch_for_attributes(self, fd: int, status: os.stat_result) -> int | None:
        return stamp(status) if settles_at_ns(status) < time.time_ns() and self.trusts(fd, status) else None

    def vouch_for_content(self, fd: int, status: os.stat_result, step: Callable[[], None]) -> int | None:
        proof = self.vouch_for_attributes(fd, status)
        if proof is not None:
            # Each waits for a write that holds the inode: the read on XFS, the seek on ext4 and Btrfs.
            os.pread(fd, 1, 0)
            with contextlib.suppress(OSError):
                os.lseek(fd, 0, os.SEEK_DATA)
            window = max(_WINDOW_BYTES, status.st_size >> 12)
            for start in range(0, status.st_size, window):
                try:
                    syscalls.write_back(fd, start, min(window, status.st_size - start))
                except OSError:  # A failing disk proves nothing, but what can be read from it must get away.
                    return None
                step()
        return proof


class OwnProver(Prover):
    """For a tree that only this process writes to, between passes and never through a mapping."""

    waits_for_disk = False

    def trusts(self, fd: int, status: os.stat_result) -> bool:
        return True

    def vouch_for_content(self, fd: int, status: os.stat_result, step: Callable[[], None]) -> int | None:
        return self.vouch_for_attributes(fd, status)
