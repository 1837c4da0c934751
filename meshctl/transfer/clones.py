"""Reflinks of large files, on XFS and Btrfs. One takes about a millisecond, has no name, and never changes.

A clone keeps its blocks from being overwritten or given out again. So where two clones have the same block at the same
offset, they have the same bytes there, whatever wrote to the file between them.
"""

import contextlib
import os
import weakref
from collections.abc import Iterator
from itertools import pairwise

from meshctl.base import syscalls
from meshctl.transfer.pieces import Span, whole_blocks
from meshctl.transfer.proof import BTRFS, XFS

# Hashing a smaller file takes a few milliseconds, and spares a database's log from being copied on each write.
LEAST_BYTES = 32 << 20
MOST_CLONES = 256  # of the whole process, as each takes a descriptor

_UNWRITTEN = 0x800
# Last, merged and shared. With any other flag, as for a compressed extent, the address does not tell the content.
_PLAIN = 0x1 | 0x1000 | 0x2000
_HOLE, _UNKNOWN = "hole", "unknown"

_open: "weakref.WeakSet[Clone]" = weakref.WeakSet()


class Clone:
    def __init__(self, fd: int, directory: int) -> None:
        self.fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600, dir_fd=directory)
        weakref.finalize(self, os.close, self.fd)
        syscalls.clone_file(fd, self.fd)
        self.size = os.fstat(self.fd).st_size

    def changed_since(self, earlier: "Clone") -> list[Span]:
        """All that cannot be proved to be the same."""
        now, then = _places(self.fd), _places(earlier.fd)
        edges, spans = sorted({0, self.size, *now, *then}), [(earlier.size, self.size)] * (earlier.size < self.size)
        if self.size < earlier.size:
            spans.append((self.size - 1, self.size))  # the last block's hash covers less
        here: int | str = _HOLE
        there: int | str = _HOLE
        for start, end in pairwise(edges):
            here, there = now.get(start, here), then.get(start, there)
            if start < self.size and (here != there or here == _UNKNOWN):
                spans.append((start, end))
        return whole_blocks(spans, self.size)


class Cloner:
    tree_bytes = 0

    def __init__(self, directory: int) -> None:
        self._directory = directory

    def clone(self, fd: int, size: int) -> Clone | None:
        """None where it cannot be had, or is not worth it."""
        if size < LEAST_BYTES or len(_open) >= MOST_CLONES or syscalls.filesystem_magic(fd) not in (XFS, BTRFS):
            return None
        disk = os.fstatvfs(fd)
        # Whatever the program overwrites takes new space, and it must not run out of that for our sake.
        if disk.f_bavail * disk.f_frsize < 2 * self.tree_bytes:
            return None
        with contextlib.suppress(OSError):
            _open.add(clone := Clone(fd, self._directory))
            return clone
        return None


def _places(fd: int) -> dict[int, int | str]:
    """For each offset at which that changes: how far the disk's addresses are from the file's."""
    return dict(_edges(fd))


def _edges(fd: int) -> Iterator[tuple[int, int | str]]:
    for start, address, length, flags in syscalls.extents(fd):
        is_known = not flags & ~(_PLAIN | _UNWRITTEN)
        yield start, (_HOLE if flags & _UNWRITTEN else address - start) if is_known else _UNKNOWN
        yield start + length, _HOLE
