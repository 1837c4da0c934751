"""What an agent and its forwarder say to each other: one JSON value a line, over a Unix socket.

The agent sends the whole `Table` whenever it changes. The forwarder sends all its `Problems` likewise. A forwarder
outlives an upgrade of its agent, so later versions only add fields, and only to `Published`.
"""

import os
import socket
import struct
from collections.abc import AsyncGenerator
from contextlib import suppress

import msgspec
import trio

from meshctl.model.frozen import Frozen
from meshctl.model.routes import Routes


class Published(Frozen, frozen=True):
    program: str
    routes: Routes


Table = dict[int, Published]  # by port
Problems = dict[int, str]  # by port: why it cannot listen there


def socket_name(token: str) -> str:
    """An abstract one, which a full disk does not hinder. Anyone can reach it, so both ends ask `is_our_user`."""
    return f"\0meshctl-forwarder/{token}"


def is_our_user(stream: trio.SocketStream) -> bool:
    _, uid, _ = struct.unpack("iII", stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII")))
    return bool(uid == os.geteuid())


async def send(stream: trio.SocketStream, value: Table | Problems) -> None:
    with suppress(trio.BrokenResourceError):  # the reading side ends the conversation
        await stream.send_all(msgspec.json.encode(value) + b"\n")


async def newest_lines(stream: trio.SocketStream) -> AsyncGenerator[bytes, None]:
    """Until the other side is gone. Each line replaces the one before, so of those that come together one counts."""
    partial = b""
    with suppress(trio.BrokenResourceError):
        async for data in stream:
            *lines, partial = (partial + data).split(b"\n")
            if lines:
                yield lines[-1]
