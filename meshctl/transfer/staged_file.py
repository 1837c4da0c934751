"""One file of the staged copy while it is written. Every piece is checked against its hash."""

import contextlib
import errno
import os
from collections.abc import Callable

from meshctl.model.errors import MeshError
from meshctl.transfer import syscalls
from meshctl.transfer.pieces import CHUNK_BYTES, describe, span
from meshctl.transfer.tree import Tree, shown
from meshctl.transfer.wire import PeerError

# The disk works while more arrives, and never falls so far behind that a sync or a cancellation takes long.
_START_WRITEBACK_BYTES = 2 << 20
_AWAIT_WRITEBACK_BYTES = 64 << 20


class StagedFile:
    def __init__(self, path: bytes, fd: int) -> None:
        self.path = path
        self.fd = fd
        self._unstarted_bytes = 0
        self._unawaited_bytes = 0
        self._awaitable_end = 0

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
        with contextlib.suppress(OSError):
            if os.copy_file_range(source, self.fd, length, offset, offset) == length:
                return self._wrote(offset, length)
        return self._write_all(offset, memoryview(os.pread(source, length, offset)))

    def _write_all(self, offset: int, data: memoryview) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self.fd, data[written:], offset + written)
        self._wrote(offset, written)

    def _wrote(self, offset: int, length: int) -> None:
        self._unstarted_bytes += length
        self._unawaited_bytes += length
        if self._unstarted_bytes >= _START_WRITEBACK_BYTES:
            syscalls.start_writeback(self.fd, self._awaitable_end)
            self._unstarted_bytes = 0
        if self._unawaited_bytes >= _AWAIT_WRITEBACK_BYTES:
            if self._awaitable_end:
                syscalls.write_back(self.fd, 0, self._awaitable_end)
            self._unawaited_bytes, self._awaitable_end = 0, offset + length
