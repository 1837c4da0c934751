"""Passing bytes both ways between two TCP connections."""

import socket
import struct
from contextlib import suppress

import trio

_READ_BYTES = 64 << 10
# A peer that stops reading may have said why, and the other direction gets this long to deliver that.
_LAST_WORDS_S = 0.2
# A peer whose machine is gone frees its place after about a minute.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}


async def relay(near: trio.SocketStream, far: trio.SocketStream) -> None:
    """Until both sides have finished sending. A half-close is passed on as one, and so is a reset."""
    try:
        async with trio.open_nursery() as nursery:
            for source, sink in ((near, far), (far, near)):
                _keep_alive(source)
                nursery.start_soon(_pass_on, source, sink)
    except* (trio.BrokenResourceError, OSError):
        reset_on_close(near)
        reset_on_close(far)


def reset_on_close(stream: trio.SocketStream) -> None:
    """A plain close would pass for the end of a whole reply."""
    with suppress(OSError):
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def _pass_on(source: trio.SocketStream, sink: trio.SocketStream) -> None:
    while data := await source.receive_some(_READ_BYTES):
        try:
            await sink.send_all(data)
        except trio.BrokenResourceError:
            await trio.sleep(_LAST_WORDS_S)
            raise
    with suppress(trio.BrokenResourceError):  # the other direction finds that out, after what is left to read
        await sink.send_eof()


def _keep_alive(stream: trio.SocketStream) -> None:
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        stream.setsockopt(socket.IPPROTO_TCP, option, value)
