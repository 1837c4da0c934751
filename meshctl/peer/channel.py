"""Typed messages between two members, over TLS to a pinned certificate."""

import contextlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, overload

import msgspec
import trio

from meshctl.base.tasks import alongside
from meshctl.model.errors import BadInput, MeshError, first_of
from meshctl.peer import wire as frames
from meshctl.peer.identity import Identity, digest
from meshctl.peer.wire import MAX_MESSAGE_BYTES, Kind, PeerError, Wire

__all__ = ["Channel", "Listener", "PeerError", "dial", "listen", "serve"]

MAX_CONNECTIONS = 64
HANDSHAKE_S = 10.0
_FAREWELL_S = 2.0

T = TypeVar("T")
log = logging.getLogger(__name__)


class Channel:
    """One connection. Both ends beat for as long as it is open, so only a dead or frozen peer is silent."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self._sending = trio.Lock()

    async def send(self, message: msgspec.Struct) -> None:
        body = msgspec.msgpack.encode(message)
        if len(body) > MAX_MESSAGE_BYTES:
            raise MeshError(f"a message of {len(body)} bytes is over the limit of {MAX_MESSAGE_BYTES}")
        await self._send(Kind.MESSAGE, body)

    @overload
    async def receive(self, expected: type[T], timeout_s: float = 30) -> T: ...
    @overload
    async def receive(self, expected: Any, timeout_s: float = 30) -> Any: ...
    async def receive(self, expected: Any, timeout_s: float = 30) -> Any:
        """The next message. Beats do not lengthen `timeout_s`, and silence cuts it short."""
        with trio.move_on_after(timeout_s):
            await trio.lowlevel.checkpoint()
            while not self.wire.listen(MAX_MESSAGE_BYTES):
                await self._wait(trio.lowlevel.wait_readable)
            return frames.decode(bytes(self.wire.take()), expected)
        raise PeerError(f"{self.wire.peer} did not answer within {timeout_s:g} s")

    async def refuse(self, reason: str) -> None:
        """Tell the peer why this side gives up, if it still listens."""
        with trio.move_on_after(_FAREWELL_S), contextlib.suppress(PeerError):
            await self._send(Kind.REFUSAL, frames.printable(reason).encode())

    async def _send(self, kind: Kind, body: bytes) -> None:
        async with self._sending:
            self.wire.queue(kind, body)
            try:
                await self._flush()
            except PeerError as error:
                raise self.wire.last_words(error) from None

    async def _flush(self) -> None:
        while not self.wire.flush():
            await self._wait(trio.lowlevel.wait_writable)

    async def _wait(self, ready: Callable[[socket.socket], Awaitable[None]]) -> None:
        with trio.move_on_after(frames.SILENCE_S):
            return await ready(self.wire.socket)
        raise PeerError(f"{self.wire.peer} was silent for {frames.SILENCE_S:g} s")

    async def _shake_hands(self) -> None:
        with trio.move_on_after(HANDSHAKE_S):
            while not self.wire.shake_hands():
                await self._flush()
                await self._wait(trio.lowlevel.wait_readable)
            return await self._flush()
        raise PeerError(f"{self.wire.peer} did not finish the TLS handshake within {HANDSHAKE_S:g} s")

    async def _beat(self) -> NoReturn:
        while True:
            await trio.sleep(frames.BEAT_S)
            self.wire.beat()


@contextlib.asynccontextmanager
async def _open(sock: socket.socket, context: ssl.SSLContext, peer: str) -> AsyncIterator[Channel]:
    with sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel = Channel(Wire(sock, context, peer))
        await channel._shake_hands()
        try:
            async with alongside(channel._beat):
                yield channel
        finally:
            # Closing over unread beats would reset the connection, and drop what is still on its way out.
            with contextlib.suppress(OSError):
                sock.recv(1 << 16)
            trio.lowlevel.notify_closing(sock)


@contextlib.asynccontextmanager
async def dial(address: str, fingerprint: str) -> AsyncIterator[Channel]:
    """Connect to "host:port". Nothing is sent unless its certificate has this fingerprint."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE  # The pin below stands in for an authority.
    async with _open(await _connect(address), context, address) as channel:
        if digest(channel.wire.certificate()) != fingerprint:
            raise PeerError(f"{address} is not the expected member: its certificate has another fingerprint")
        yield channel


async def _connect(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16):
        raise PeerError(f"{address!r} is not host:port")
    try:
        with trio.fail_after(HANDSHAKE_S):
            stream = await trio.open_tcp_stream(host.strip("[]"), int(port))
    except trio.TooSlowError:
        raise PeerError(f"cannot reach {address}: no answer within {HANDSHAKE_S:g} s") from None
    except (OSError, ValueError) as error:
        cause = first_of(error.__cause__ or error)
        raise PeerError(f"cannot reach {address}: {getattr(cause, 'strerror', None) or cause}") from error
    return socket.socket(fileno=stream.socket.detach())


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    port: int

    def close(self) -> None:
        """Only needed for a listener that is never served."""
        self.socket.close()


async def listen(host: str, port: int) -> Listener:
    """Bind, on any free port if `port` is 0."""
    if not 0 <= port < 1 << 16:
        raise BadInput(f"cannot listen on {host}:{port}: a port is from 0 to 65535")
    try:
        found = await trio.socket.getaddrinfo(
            host.strip("[]") or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        sock = socket.create_server(address, family=family, dualstack_ipv6=address[0] == "::")
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', None) or error}") from error
    sock.setblocking(False)
    return Listener(sock, sock.getsockname()[1])


async def serve(listener: Listener, identity: Identity, handle: Callable[[Channel], Awaitable[None]]) -> None:
    """Call `handle` for each connection until cancelled, then close the listener."""
    slots = trio.Semaphore(MAX_CONNECTIONS)

    async def attend(sock: socket.socket, peer: str) -> None:
        try:
            async with _open(sock, identity.server_context, peer) as channel:
                await _answer(channel, handle)
        except (PeerError, OSError) as error:
            log.debug("dropped %s: %s", peer, error)
        finally:
            slots.release()

    with listener.socket:
        async with trio.open_nursery() as nursery:
            while True:
                await slots.acquire()
                nursery.start_soon(attend, *await _accept(listener.socket))


async def _accept(listening: socket.socket) -> tuple[socket.socket, str]:
    while True:
        await trio.lowlevel.wait_readable(listening)
        try:
            sock, address = listening.accept()
            return sock, f"{address[0]}:{address[1]}"
        except (BlockingIOError, ConnectionError):
            continue
        except OSError as error:
            log.warning("cannot accept a peer: %s", error)
            await trio.sleep(0.5)


async def _answer(channel: Channel, handle: Callable[[Channel], Awaitable[None]]) -> None:
    try:
        await handle(channel)
    except Exception as error:
        if isinstance(cause := first_of(error), MeshError):
            await channel.refuse(str(cause))
        else:
            log.exception("failed while serving %s", channel.wire.peer)
            await channel.refuse("the peer had an internal error; see its log")
    # The caller closes first, so that no reset overtakes these last words.
    sock = channel.wire.socket
    with trio.move_on_after(_FAREWELL_S), contextlib.suppress(OSError):  # it may have hung up already
        sock.shutdown(socket.SHUT_WR)
        await trio.lowlevel.wait_readable(sock)
        while sock.recv(1 << 16):
            await trio.lowlevel.wait_readable(sock)
