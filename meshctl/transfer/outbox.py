"""Where a pass puts its changes."""

import time
from collections.abc import Callable

from meshctl.transfer.line import TICK_S, Line
from meshctl.transfer.messages import Message, Progress, Write
from meshctl.transfer.pieces import BLOCK_BYTES, CHUNK_BYTES


class Destination:
    chunk_bytes = CHUNK_BYTES
    read_bytes = 0

    def put(self, message: Message, size: int = 0) -> None:
        """`size` is about that of the message's variable parts."""
        raise NotImplementedError

    def step(self) -> None:
        """Call between any two pieces of work."""
        raise NotImplementedError

    def write(self, pieces: bytes, data: memoryview) -> None:
        self.put(Write(pieces, data), len(data))

    def may_put_off(self, send: "Callable[[Destination], None]") -> None:
        """For changes that are read from what the program cannot write to."""
        send(self)


class Outbox(Destination):
    """The sender's end of a line: keeps to the rate, and tells the receiver that work goes on."""

    def __init__(self, line: Line, rate: int) -> None:
        # A low rate gets small bursts.
        self.chunk_bytes = min(CHUNK_BYTES, (rate // 8 // BLOCK_BYTES + 1) * BLOCK_BYTES) if rate > 0 else CHUNK_BYTES
        self._line = line
        self._rate = rate
        self._paid_until = time.monotonic()
        self._report_at = self._paid_until + TICK_S

    def put(self, message: Message, size: int = 0) -> None:
        self._line.put(message, size)

    def step(self) -> None:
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
