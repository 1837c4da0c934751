"""The round-trip time to a peer, as the kernel times a TCP handshake: a busy agent at either end does not add to it."""

import socket
import struct
from contextlib import suppress

import trio

SAMPLES = 3
# In `struct tcp_info`: `tcpi_rtt`, in microseconds.
_RTT = struct.Struct("=68xI")


async def round_trip_s(address: str, timeout_s: float) -> float | None:
    """The least of a few. None if "host:port" accepts no connection in time."""
    host, _, port = address.rpartition(":")
    samples = []
    with trio.move_on_after(timeout_s), suppress(OSError, ValueError):
        for _ in range(SAMPLES):
            async with await trio.open_tcp_stream(host.strip("[]"), int(port)) as stream:
                samples.append(_RTT.unpack(stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _RTT.size))[0] / 1e6)
    return min(samples, default=None)
