"""One file of the staged copy while it is written. Every piece is checked against its hash."""

import contextlib
import errno
import os
from collections.abc import Callable

from meshctl.base import syscalls
from meshctl.model.errors import MeshError
from meshctl.peer.wire import PeerError
from meshctl.transfer.pieces import CHUNK_BYTES, describe, span
from meshctl.transfer.syncer import Syncer
from meshctl.transfer.tree import Tree, shown


class StagedFile:
    def __init__(self, path: bytes, fd: int, syncer: Syncer) -> None:
        self.path = path
        self.fd = fd
        self._syncer = syncer

    def write(self, pieces: bytes, data: memoryview) -> None:
        offset, _ = span(pieces)
        if describe(offset, data) != pieces:
            raise PeerError(f"a block of {shown(self.path)} arrived corrupt")
        self._write_all(offset, data)

    def reuse(self, pieces: bytes, basis: Tree) -> int:
        offset, length = span(pieces)
        source = basis.open(self.path)
        try:
            self._copy(source, offset, length)
        finally:
            os.close(source)
        if describe(offset, memoryview(os.pread(self.fd, length, offset))) != pieces:
            raise MeshError(f"the kept copy of {shown(self.path)} changed while it was being reused")
        return length

    def punch(self, start: int, end: int, step: Callable[[], None]) -> None:
        try:
            syscalls.punch_hole(self.fd, start, end - start)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            end = min(end, os.fstat(self.fd).st_size)
            for offset in range(start, end, CHUNK_BYTES):
                self._write_all(offset, memoryview(bytes(min(CHUNK_BYTES, end - offset))))
                step()

    def _copy(self, source: int, offset: int, length: int) -> None:
        # The kernel shares the blocks where it can. If it cannot copy, a plain write does, or names the fault.
        copied = 0
        with contextlib.suppress(OSError):
            copied = syscalls.copy_range(source, self.fd, offset, length)
        if copied == length:
            self._syncer.wrote(self.fd, length)
        else:
            self._write_all(offset, memoryview(os.pread(source, length, offset)))

    def _write_all(self, offset: int, data: memoryview) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self.fd, data[written:], offset + written)
        self._syncer.wrote(self.fd, written)
