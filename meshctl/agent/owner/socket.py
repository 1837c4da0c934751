"""How any user of a machine says `owner busy` and `owner auto` to its members, and nothing else.

Each agent listens on an abstract socket, which needs no file and is listed in /proc/net/unix. A caller sends one line,
`busy`, `busy SECONDS` or `auto`, and gets one: `ok MEMBER`, or `no REASON`.
"""

import hashlib
import re
import secrets
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import trio

from meshctl.base.accounts import account_name
from meshctl.model.errors import MeshError

MAX_REQUEST_BYTES = 32
MAX_REPLY_BYTES = 512
REQUEST_WITHIN_S = 5.0
REPLY_WITHIN_S = 20.0
# Each user's calls have places of their own, so one user cannot keep another out.
CALLS_A_USER = 4
MAX_CALLS = 256
CALL_GAP_S = 0.1
_ACCEPT_GAP_S = 0.01
_NAME_WITHIN_S = 0.5  # accounts may be on a server that is down, and the owner must not wait

_PREFIX = "meshctl-owner"
_LISTENING = "00010000"  # the flags in /proc/net/unix
_REQUEST = re.compile(rb"auto\n|busy(?: ([0-9]{1,12}(?:\.[0-9]{1,3})?))?\n")


class Claimable(Protocol):
    async def take(self, for_s: float | None, by: str) -> bool: ...

    async def hand_back(self, by: str) -> bool: ...


class OwnerSocket:
    def __init__(self, mesh: str, store_url: str, member: str, owner: Claimable) -> None:
        # The random part keeps anyone from taking the name first.
        self._name = f"\0{_PREFIX}/{_digest(mesh)}/{_digest(store_url)}/{secrets.token_hex(8)}"
        self._member, self._owner = member, owner
        self._callers: list[int] = []

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with trio.socket.socket(socket.AF_UNIX) as listener:
            await listener.bind(self._name)
            listener.listen()
            task_status.started()
            async with trio.open_nursery() as nursery:
                while True:
                    with suppress(OSError):  # out of files, for now
                        self._admit((await listener.accept())[0], nursery.start_soon)
                    await trio.sleep(_ACCEPT_GAP_S)

    def _admit(self, call: trio.socket.SocketType, start: Callable[..., None]) -> None:
        _, uid, _ = struct.unpack("iII", call.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if self._callers.count(uid) >= CALLS_A_USER or len(self._callers) >= MAX_CALLS:
            call.close()
            return
        self._callers.append(uid)
        start(self._answer, call, uid)

    async def _answer(self, call: trio.socket.SocketType, uid: int) -> None:
        try:
            with call, suppress(OSError), trio.move_on_after(REPLY_WITHIN_S):
                await call.send(f"{await self._obey(await _read_request(call), uid)}\n".encode())
            await trio.sleep(CALL_GAP_S)
        finally:
            self._callers.remove(uid)

    async def _obey(self, line: bytes, uid: int) -> str:
        request = _REQUEST.fullmatch(line)
        if request is None or (request[1] and not float(request[1])):
            return "no the requests are `busy`, `busy SECONDS` and `auto`"
        by = str(uid)
        with trio.move_on_after(_NAME_WITHIN_S):
            by = await trio.to_thread.run_sync(account_name, uid, abandon_on_cancel=True)
        doing: Awaitable[bool] = (
            self._owner.hand_back(by)
            if line == b"auto\n"
            else self._owner.take(float(request[1]) if request[1] else None, by)
        )
        if await doing:
            return f"ok {self._member}"
        return f"no {self._member} obeys, but cannot write to its disk, and may forget it at a restart"


async def _read_request(call: trio.socket.SocketType) -> bytes:
    line = b""
    with trio.move_on_after(REQUEST_WITHIN_S):
        while b"\n" not in line and len(line) < MAX_REQUEST_BYTES and (data := await call.recv(MAX_REQUEST_BYTES)):
            line += data
    return line


def local_agents(mesh: str | None, store_url: str | None) -> list[str]:
    """The sockets of the agents on this machine; of that mesh and that store only, where given."""
    mesh_part, store_part = ("[0-9a-f]+" if each is None else _digest(each) for each in (mesh, store_url))
    try:
        listing = Path("/proc/net/unix").read_text(errors="replace")
    except OSError:
        return []
    row = rf" {_LISTENING} .* @({_PREFIX}/{mesh_part}/{store_part}/[0-9a-f]+)$"
    return sorted(set(re.findall(row, listing, re.MULTILINE)))


def busy_request(for_s: float | None) -> str:
    return "busy" if for_s is None else f"busy {min(max(for_s, 0.001), 1e11):.3f}"


def ask(agent: str, request: str) -> str:
    """Returns the member's name."""
    try:
        with socket.socket(socket.AF_UNIX) as call, call.makefile("rb") as replies:
            call.settimeout(REPLY_WITHIN_S)
            call.connect(f"\0{agent}")
            call.sendall(f"{request}\n".encode())
            verdict, _, rest = replies.readline(MAX_REPLY_BYTES).decode(errors="replace").strip().partition(" ")
    except OSError as error:
        raise MeshError(f"an agent on this machine did not answer: {error.strerror or error}") from None
    if verdict != "ok":
        raise MeshError(rest or "an agent on this machine hung up; try again")
    return rest


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
