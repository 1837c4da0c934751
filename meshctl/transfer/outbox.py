"""The sender's end of a line: keeps to the rate, and tells the receiver that work goes on."""

import time

from meshctl.transfer.line import TICK_S, Line
from meshctl.transfer.messages import Progress, Write
from meshctl.transfer.pieces import BLOCK_BYTES, CHUNK_BYTES


class Outbox:
    def __init__(self, line: Line, rate: int) -> None:
        self.put = line.put
        self.read_bytes = 0
        # A low rate gets small bursts.
        self.chunk_bytes = min(CHUNK_BYTES, (rate // 8 // BLOCK_BYTES + 1) * BLOCK_BYTES) if rate > 0 else CHUNK_BYTES
        self._line = line
        self._rate = rate
        self._paid_until = time.monotonic()
        self._report_at = self._paid_until + TICK_S

    def step(self) -> None:
        """Call between any two pieces of work."""
        self._line.check()
        if time.monotonic() >= self._report_at:
            self._line.heed()
            self._line.send(Progress(self.read_bytes))
            self._report_at = time.monotonic() + TICK_S

    def write(self, pieces: bytes, data: memoryview) -> None:
        if self._rate > 0:
            self._paid_until = max(self._paid_until, time.monotonic() - TICK_S) + len(data) / self._rate
            self.sleep(self._paid_until - time.monotonic())
        self.put(Write(pieces, data), len(data))

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self._line.sleep(min(left, TICK_S))
            self.step()
