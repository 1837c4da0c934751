"""One connection to the keeper, and starting a keeper where none runs."""

import contextlib
import itertools
import json
import os
import socket
import struct
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any

import trio

from meshctl.model.errors import MeshError
from meshctl.runtime.environment import base_environment
from meshctl.runtime.keeper import files
from meshctl.runtime.keeper.wire import SOCKET_NAME, UP, VERSION, Message, encode

# Without `site` and the user's Python settings the keeper is smaller, and starts sooner.
_BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from meshctl.runtime.keeper.main import main; main()"
_KEEPER_VARIABLES = ("MESHCTL_CONTAINMENT", "LD_LIBRARY_PATH")
_OUTBOX_SIZE = 1024


class KeeperError(MeshError):
    """The keeper refused a command, did not answer, or cannot be started."""


class LinkLost(Exception):
    """The keeper went away before it answered."""


class Link:
    """Matches replies to requests. A caller may be cancelled at any point without tearing a message."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._numbers = itertools.count()
        self._outbox, self._unsent = trio.open_memory_channel[bytes](_OUTBOX_SIZE)
        self._waiting: dict[int, trio.MemorySendChannel[Message]] = {}
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        self.pid: int = struct.unpack("3i", credentials)[0]

    async def run(self, on_push: Callable[[Message], None]) -> None:
        """Carries messages until the keeper is gone."""
        try:
            async with self._stream, trio.open_nursery() as nursery:
                nursery.start_soon(self._send_outbox)
                async for message in self._messages():
                    if "reply" not in message:
                        on_push(message)
                    elif caller := self._waiting.get(message["reply"]):
                        caller.send_nowait(message)
                nursery.cancel_scope.cancel()
        finally:
            self._unsent.close()
            for caller in self._waiting.values():
                caller.close()

    async def call(self, op: str, arguments: Mapping[str, Any]) -> Any:
        number = next(self._numbers)
        self._waiting[number], replies = trio.open_memory_channel[Message](1)
        try:
            await self._outbox.send(encode({"version": VERSION, "request": number, "op": op, **arguments}))
            reply = await replies.receive()
        except (trio.BrokenResourceError, trio.EndOfChannel):
            raise LinkLost from None
        except trio.Cancelled:
            with contextlib.suppress(trio.WouldBlock, trio.BrokenResourceError):
                self._outbox.send_nowait(encode({"version": VERSION, "request": number, "op": "cancel"}))
            raise
        finally:
            del self._waiting[number]
        if "refused" in reply:
            raise KeeperError(reply["refused"])
        return reply["result"]

    async def _send_outbox(self) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in self._unsent:
                await self._stream.send_all(data)

    async def _messages(self) -> AsyncIterator[Message]:
        partial = b""
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in self._stream:
                *lines, partial = (partial + data).split(b"\n")
                for line in lines:
                    yield json.loads(line)


def socket_of(data_dir: Path) -> Path:
    return Path(files.find(SOCKET_NAME, str(data_dir / "keeper")))


async def connect(data_dir: Path) -> Link | None:
    """A link to the keeper, or None if none runs."""
    try:
        folder = os.open(socket_of(data_dir).parent, os.O_PATH | os.O_DIRECTORY)
        try:
            # A socket's path holds 108 bytes; this one is short however deep the data directory lies.
            return Link(await trio.open_unix_socket(f"/proc/self/fd/{folder}/{SOCKET_NAME}"))
        finally:
            os.close(folder)
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except OSError as error:
        raise KeeperError(f"cannot reach the keeper in {data_dir}: {error.strerror}") from None


async def spawn_keeper(data_dir: Path, *options: str) -> None:
    """Returns once a new keeper listens, or has found that another one holds the directory."""
    package_root = Path(__file__).parents[2]
    try:
        # The keeper detaches at once, and holds on to stderr only until it is up.
        outcome = await trio.run_process(
            [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, str(package_root), str(data_dir), *options],
            env=base_environment() | {name: os.environ[name] for name in _KEEPER_VARIABLES if name in os.environ},
            start_new_session=True,
            capture_stderr=True,
            check=False,
        )
    except OSError as error:
        raise KeeperError(f"cannot start the keeper: {error}") from None
    complaint = outcome.stderr.decode(errors="replace").strip()
    if not complaint.endswith(UP):
        raise KeeperError(f"cannot start the keeper: {(complaint or 'it was killed').splitlines()[-1]}")
