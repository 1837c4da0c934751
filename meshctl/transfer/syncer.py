"""Makes a pass durable. The disk works while more arrives, so neither the last sync nor a cancellation waits long."""

import contextlib
import os
from concurrent.futures import Future, ThreadPoolExecutor

from meshctl.base import syscalls

# Up to this many entries are synced one by one, which waits for nobody else's data. Beyond it, the filesystem is.
MAX_SINGLE_SYNCS = 128
_WRITEBACK_BYTES = 1 << 20
_ROUND_BYTES = 8 << 20
_MAX_BEHIND_BYTES = 128 << 20
_ENTRY_BYTES = 4096


class Syncer:
    """Syncs in rounds on a thread of its own, one at a time. One journal commit serves a whole round."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._finished: list[int] = []
        self._whole_filesystem = False
        self._unstarted_bytes = 0
        self._behind_bytes = 0
        self._thread = ThreadPoolExecutor(1, "sync")
        self._round: Future[None] | None = None
        self.failed = False  # The cache may hold data that the disk lacks, and no second sync would say so.

    def wrote(self, fd: int, length: int) -> None:
        self._unstarted_bytes += length
        self._behind_bytes += length
        if self._unstarted_bytes >= _WRITEBACK_BYTES:
            self._unstarted_bytes = 0
            syscalls.start_writeback(fd)
        idle = self._round is None or self._round.done()
        if self._behind_bytes >= (_ROUND_BYTES if idle else _MAX_BEHIND_BYTES):
            self._await_round()
            self._finished.append(os.dup(fd))
            self._round = self._thread.submit(self._sync, self._take_finished(), self._whole_filesystem)

    def finished(self, fd: int) -> None:
        """Takes over `fd`."""
        self._finished.append(fd)
        self._behind_bytes += _ENTRY_BYTES
        self._whole_filesystem |= len(self._finished) > MAX_SINGLE_SYNCS
        if self._whole_filesystem:
            _close_all(self._finished)
        else:
            syscalls.start_writeback(fd)

    def sync(self) -> None:
        self._await_round()
        self._sync(self._take_finished(), self._whole_filesystem)

    def close(self) -> None:
        self._thread.shutdown()
        _close_all(self._finished)

    def _take_finished(self) -> list[int]:
        taken, self._finished, self._behind_bytes = self._finished, [], 0
        return taken

    def _await_round(self) -> None:
        if self._round is not None:
            self._round.result()

    def _sync(self, fds: list[int], whole_filesystem: bool) -> None:
        try:
            if whole_filesystem:
                syscalls.sync_filesystem(self._root)
            for fd in fds:
                os.fsync(fd)
        except OSError:
            self.failed = True
            raise
        finally:
            _close_all(fds)


def _close_all(fds: list[int]) -> None:
    while fds:
        with contextlib.suppress(OSError):  # A write error shows in the sync.
            os.close(fds.pop())
