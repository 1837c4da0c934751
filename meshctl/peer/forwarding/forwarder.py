"""The forwarder: the process that listens on a member's published ports.

The keeper runs it, so it outlives the agent and goes on with the routes that it was last told. Its arguments are the
mesh's name and a token, which is the same through the keeper's restarts of it.
"""

import errno
import os
import socket
import sys
import zlib
from contextlib import aclosing, suppress
from pathlib import Path

import msgspec
import trio

from meshctl.base.bell import Bell
from meshctl.peer.forwarding.orders import Problems, Table, is_our_user, newest_lines, send, socket_name
from meshctl.peer.forwarding.proxy import Proxy, allow_all_files

WAIT_S = 60.0
_RETRY_S = 0.25
# The token and the last table, for when it is started again while no agent runs.
_SAVED = Path("routes")


class Forwarder:
    def __init__(self, mesh: str, token: str, nursery: trio.Nursery) -> None:
        self._mesh, self._token, self._nursery = mesh, token.encode(), nursery
        self._ports: dict[tuple[int, str], tuple[Proxy, trio.CancelScope]] = {}  # by port and program
        self._problems: Problems = {}
        self._bell = Bell()

    def resume(self) -> None:
        with suppress(OSError, msgspec.DecodeError):
            if (saved := _SAVED.read_bytes()).startswith(self._token):
                self._obey(saved.removeprefix(self._token))

    def _obey(self, line: bytes) -> None:
        table = msgspec.json.decode(line, type=Table)
        wanted = {(port, each.program): each.routes for port, each in table.items()}
        for gone in self._ports.keys() - wanted.keys():
            self._ports.pop(gone)[1].cancel()
        for (port, program), routes in wanted.items():
            if (port, program) not in self._ports:
                self._ports[port, program] = Proxy(program, WAIT_S, _warn), trio.CancelScope()
                self._nursery.start_soon(self._serve, port, *self._ports[port, program])
            self._ports[port, program][0].route(routes)

    async def attend(self, agent: trio.SocketStream) -> None:
        if not is_our_user(agent):
            return
        async with trio.open_nursery() as nursery, aclosing(newest_lines(agent)) as lines:
            nursery.start_soon(self._tell_problems, agent)
            async for line in lines:
                self._obey(line)
                with suppress(OSError):
                    _SAVED.write_bytes(self._token + line)
            nursery.cancel_scope.cancel()

    async def _tell_problems(self, agent: trio.SocketStream) -> None:
        while True:
            change = self._bell.next_ring
            await send(agent, self._problems)
            await change.wait()

    async def _serve(self, port: int, proxy: Proxy, scope: trio.CancelScope) -> None:
        with scope:
            sock = trio.socket.from_stdlib_socket(await self._listen(port))
            with sock, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sign:
                with suppress(OSError):
                    sign.bind(self._sign_of(port))
                await proxy.serve(trio.SocketListener(sock))

    async def _listen(self, port: int) -> socket.socket:
        """Tries until it can. A first failure is no problem yet: the port may be changing hands."""
        failed_before = False
        try:
            while True:
                try:
                    return _on_every_address(port)
                except OSError as error:
                    is_served = error.errno == errno.EADDRINUSE and self._is_signed(port)
                    self._set_problem(port, os.strerror(error.errno or 0) if failed_before and not is_served else None)
                    failed_before = not is_served
                await trio.sleep(_RETRY_S)
        finally:
            self._set_problem(port, None)

    def _sign_of(self, port: int) -> str:
        """Members that share a machine share its ports. This abstract name says that one of them serves this one."""
        return f"\0meshctl/{zlib.crc32(self._mesh.encode()):x}/{port}"

    def _is_signed(self, port: int) -> bool:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            probe.connect(self._sign_of(port))
            return True
        return False

    def _set_problem(self, port: int, problem: str | None) -> None:
        if self._problems.get(port) != problem:
            self._problems.pop(port, None)
            self._problems |= {port: problem} if problem else {}
            self._bell.ring()


def _on_every_address(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both)


def _warn(text: str) -> None:
    print(text, flush=True)


async def _run(mesh: str, token: str) -> None:
    async with trio.open_nursery() as nursery:
        forwarder = Forwarder(mesh, token, nursery)
        forwarder.resume()
        with trio.socket.socket(socket.AF_UNIX) as sock:
            await sock.bind(socket_name(token))
            sock.listen()
            await trio.serve_listeners(forwarder.attend, [trio.SocketListener(sock)])


if __name__ == "__main__":
    allow_all_files()
    trio.run(_run, sys.argv[1], sys.argv[2])
