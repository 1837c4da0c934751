"""Frames over TLS on a socket that never blocks, so that trio or a thread can drive it.

A frame is a kind, a length and a body. Beats show that a peer lives; a refusal says why it gave up.
"""

import contextlib
import enum
import functools
import socket
import ssl
import struct
import threading
from typing import Any

import msgspec

from meshctl.model.errors import MeshError

MAX_MESSAGE_BYTES = 256 << 10
MAX_BATCH_BYTES = 2 << 20
MAX_REFUSAL_CHARS = 2000
BEAT_S = 2.0
SILENCE_S = 30.0

_HEADER = struct.Struct(">BI")
_READ_BYTES = 256 << 10


class PeerError(MeshError):
    """A peer is unreachable, silent or malformed, or it refused."""


class PeerRefused(PeerError):
    by_peer = True


class Kind(enum.IntEnum):
    MESSAGE = 1
    BEAT = 2
    REFUSAL = 3


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:MAX_REFUSAL_CHARS])


@functools.lru_cache(maxsize=128)
def _decoder(expected: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(expected)


def decode(frame: bytes | memoryview, expected: Any) -> Any:
    try:
        return _decoder(expected).decode(frame)
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
        raise PeerError(f"the peer sent a malformed message: {printable(str(error))}") from error


class Wire:
    def __init__(self, sock: socket.socket, context: ssl.SSLContext, peer: str) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.peer = peer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        serving = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=serving)
        self._lock = threading.RLock()  # Beats come from trio while a thread runs a pass.
        self._unsent = memoryview(b"")
        self._header = memoryview(bytearray(_HEADER.size))
        self._body = memoryview(bytearray())
        self._kind: int | None = None  # None while a header is being read.
        self._wanted, self._filled = self._header, 0
        self._failure: str | None = None
        self.holds_message = False

    def shake_hands(self) -> bool:
        """Take the handshake as far as the bytes at hand allow. True once it is done."""
        self._pull()
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLError as error:
            raise self._broken(error) from error
        return True

    def certificate(self) -> bytes:
        return self._tls.getpeercert(binary_form=True) or b""

    def queue(self, kind: Kind, body: bytes | bytearray = b"") -> None:
        with self._lock:
            self._check()
            try:
                self._tls.write(_HEADER.pack(kind, len(body)))
                if body:
                    self._tls.write(body)
            except ssl.SSLError as error:
                raise self._broken(error) from error

    def flush(self) -> bool:
        """Send what the socket takes. True once nothing is left."""
        with self._lock:
            while self._unsent or self._outgoing.pending:
                self._unsent = self._unsent or memoryview(self._outgoing.read())
                try:
                    self._unsent = self._unsent[self.socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
                except BlockingIOError:
                    return False
                except OSError as error:
                    raise self._broken(error) from error
            return True

    def beat(self) -> None:
        if self._lock.acquire(blocking=False):
            # A failure is left for the reader, who may have messages to take first.
            with contextlib.suppress(PeerError):
                if self.flush():
                    self.queue(Kind.BEAT)
                    self.flush()
            self._lock.release()

    def listen(self, limit: int) -> bool:
        """Read the socket at most once. True if a message is ready for `take`."""
        with self._lock:
            self._check()
            if not self._assemble(limit):
                self._pull()
            return self._assemble(limit)

    def take(self) -> memoryview:
        """The ready message; valid until the next `listen`."""
        message = self._wanted
        self._expect_header()
        return message

    def last_words(self, error: PeerError) -> PeerError:
        """After a failed send: the peer's refusal if it left one, else what broke."""
        try:
            for _ in range(16):
                if self.listen(MAX_BATCH_BYTES):
                    self.take()
        except PeerError as reason:
            return reason
        return error

    def hang_up(self, reason: str) -> None:
        """Fail all later use, and wake whoever waits on either end."""
        self._failure = self._failure or reason
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _check(self) -> None:
        if self._failure is not None:
            raise PeerError(self._failure)

    def _broken(self, error: OSError) -> PeerError:
        return PeerError(f"the connection to {self.peer} broke: {getattr(error, 'reason', None) or error.strerror}")

    def _fail(self, reason: str) -> PeerError:
        self._failure = reason
        return PeerError(reason)

    def _pull(self) -> None:
        try:
            data = self.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            raise self._broken(error) from error
        if not data:
            raise PeerError(f"{self.peer} closed the connection")
        self._incoming.write(data)

    def _assemble(self, limit: int) -> bool:
        while not self.holds_message and self._fill():
            if self._kind is None:
                self._expect_body(limit)
            elif self._kind == Kind.MESSAGE:
                self.holds_message = True
            elif self._kind == Kind.REFUSAL:
                self._failure = printable(str(self._wanted, "utf-8", "replace"))
                raise PeerRefused(self._failure)
            else:
                self._expect_header()
        return self.holds_message

    def _fill(self) -> bool:
        wanted, filled, length, read = self._wanted, self._filled, len(self._wanted), self._tls.read
        try:
            while filled < length:
                count: Any = read(length, wanted[filled:])
                if not count:
                    raise self._fail(f"{self.peer} closed the connection")
                filled += count
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLError as error:
            raise self._fail(str(self._broken(error))) from error
        finally:
            self._filled = filled
        return True

    def _expect_header(self) -> None:
        self._kind, self._wanted, self._filled, self.holds_message = None, self._header, 0, False

    def _expect_body(self, limit: int) -> None:
        kind, length = _HEADER.unpack(self._header)
        if not Kind.MESSAGE <= kind <= Kind.REFUSAL:
            raise self._fail(f"{self.peer} sent a frame of unknown kind {kind}")
        if length > limit:
            raise self._fail(f"{self.peer} sent a frame of {length} bytes; the limit is {limit}")
        if length > len(self._body):
            self._body = memoryview(bytearray(length))
        self._kind, self._wanted, self._filled = kind, self._body[:length], 0
