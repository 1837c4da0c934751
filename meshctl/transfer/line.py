"""Runs one side of a pass on a thread, with blocking use of a channel."""

import select
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec
import trio

from meshctl.base.tasks import alongside
from meshctl.model.errors import MeshError
from meshctl.peer import wire as frames
from meshctl.peer.channel import Channel
from meshctl.peer.wire import MAX_BATCH_BYTES, Kind, PeerError, Wire
from meshctl.transfer.messages import Message

TICK_S = 0.2
_FULL_BATCH_BYTES = 256 << 10

T = TypeVar("T")
M = TypeVar("M", bound=Message)
_BATCH = list[Message]


class Line:
    """Messages in order, batched into frames. Every method raises PeerError once the pass is cancelled."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._cancelled = threading.Event()
        self._encoder = msgspec.msgpack.Encoder()
        self._frame = bytearray()
        self._batch: list[Message] = []
        self._batch_bytes = 0
        self._received: Iterator[Message] = iter(())

    def cancel(self) -> None:
        self._cancelled.set()
        self._wire.hang_up("the copy was cancelled")

    def check(self) -> None:
        if self._cancelled.is_set():
            raise PeerError("the copy was cancelled")

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check()

    def put(self, message: Message, size: int = 0) -> None:
        """Queue a message whose variable parts take about `size` bytes."""
        self._batch.append(message)
        self._batch_bytes += size + 128
        if self._batch_bytes >= _FULL_BATCH_BYTES:
            self.flush()

    def send(self, message: Message) -> None:
        self._batch.append(message)
        self.flush()

    def flush(self) -> None:
        self._encoder.encode_into(self._batch, self._frame)
        self._batch, self._batch_bytes = [], 0
        if len(self._frame) > MAX_BATCH_BYTES:
            raise MeshError(f"a message of {len(self._frame)} bytes is over the limit of {MAX_BATCH_BYTES}")
        self._wire.queue(Kind.MESSAGE, self._frame)
        try:
            while not self._wire.flush():
                # A peer that is too busy to read still beats, or refuses.
                self._wait(select.POLLOUT | (0 if self._wire.listen(MAX_BATCH_BYTES) else select.POLLIN))
        except PeerError as error:
            raise self._wire.last_words(error) from None

    def heed(self) -> None:
        """Raise if the peer has refused or gone. Only for a side that holds no received data."""
        self._wire.listen(MAX_BATCH_BYTES)

    def get(self) -> Message:
        """The next message. Its data is valid until the next call on this line."""
        self.check()
        while (message := next(self._received, None)) is None:
            while not self._wire.listen(MAX_BATCH_BYTES):
                self._wait(select.POLLIN)
            self._received = iter(frames.decode(self._wire.take(), _BATCH))
        return message

    def _wait(self, events: int) -> None:
        poll = select.poll()
        poll.register(self._wire.socket, events)
        if not poll.poll(frames.SILENCE_S * 1000):
            raise PeerError(f"{self._wire.peer} was silent for {frames.SILENCE_S:g} s")


def expect(message: Message, kind: type[M]) -> M:
    if not isinstance(message, kind):
        raise out_of_turn(message)
    return message


def out_of_turn(message: Message) -> PeerError:
    return PeerError(f"the peer sent {type(message).__name__} out of turn")


async def run_locally(work: Callable[[Callable[[], None]], T]) -> T:
    """Run `work` on a thread of its own. The call that it is given raises once it is cancelled."""
    return await trio.to_thread.run_sync(work, trio.from_thread.check_cancelled, limiter=trio.CapacityLimiter(1))


async def run_pass(channel: Channel, work: Callable[[Line], T], tick: Callable[[], None] = lambda: None) -> T:
    """Run `work` on a thread and `tick` on trio. The thread has ended on return; a failure ends the channel."""
    line = Line(channel.wire)
    ended = False

    async def watch() -> None:
        try:
            while True:
                await trio.sleep(TICK_S)
                tick()
        finally:
            if not ended:
                line.cancel()

    def run() -> T | MeshError:
        nonlocal ended
        try:
            return work(line)
        except MeshError as error:
            return error
        finally:
            ended = True

    try:
        async with alongside(watch):
            # A limiter of its own: a long pass must not hold one of trio's shared threads.
            result = await trio.to_thread.run_sync(run, limiter=trio.CapacityLimiter(1))
        if isinstance(result, MeshError):
            await trio.lowlevel.checkpoint()
            await channel.refuse(str(result))
            raise result
    except BaseException as error:
        channel.wire.hang_up(str(error) if isinstance(error, MeshError) else "the copy was cancelled")
        raise
    return result
