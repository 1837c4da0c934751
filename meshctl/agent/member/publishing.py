"""Keeping the member's forwarder running, and telling it the routes. Loaded only in a mesh that publishes a port."""

import os
import secrets
import sys
from collections.abc import Callable, Container
from contextlib import aclosing, suppress
from pathlib import Path

import msgspec
import trio

from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.model.document import Document
from meshctl.model.errors import MeshError
from meshctl.model.members import UNPUBLISHED
from meshctl.model.process import Launch
from meshctl.model.programs import Program
from meshctl.model.record import Span
from meshctl.model.routes import Routes
from meshctl.peer.forwarding.orders import Problems, Published, Table, is_our_user, newest_lines, send, socket_name
from meshctl.runtime.client import FORWARDER, KeeperClient
from meshctl.sched.publishing import published_ports
from meshctl.sched.reaching import RouteFinder
from meshctl.store.spans import SpanWatch, reports_of

_FIRST_UNPRIVILEGED_PORT = 1024
_CONNECT_EVERY_S = 0.05


class Publisher:
    """`tell` gets all that keeps a port from being forwarded here, whenever that changes."""

    def __init__(
        self, view: View, keeper: KeeperClient, data_dir: Path, tell: Callable[[dict[str, str]], None]
    ) -> None:
        self._view, self._keeper, self._folder, self._tell = view, keeper, data_dir / "keeper", tell
        self._reports = SpanWatch(view.mesh, Document(), view.bell, self._reports_of_holders)
        self._finders: dict[tuple[str, str], RouteFinder] = {}
        self._table: Table | None = None  # None until the reports have been read: the forwarder's routes are better
        self._trouble: Problems | str = {}  # the forwarder's problems, or why it does not run
        self._told: dict[str, str] = {}

    async def run(self) -> None:
        bell = self._view.bell
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._tend_forwarder)
            while True:
                change = bell.next_ring
                self._reports.adjust_watches(nursery)
                table = self._find_table() if self._reports.is_complete() else self._table
                if (table, problems := self._problems()) != (self._table, self._told):
                    self._table, self._told = table, problems
                    self._tell(problems)
                    bell.ring()
                await change.wait()

    def _reports_of_holders(self) -> set[Span]:
        doc = self._view.doc
        instances = (each for name in doc.publishers for each in doc.replicas_of(name).values())
        return reports_of({each.holder for each in instances if each.holder})

    def _find_table(self) -> Table:
        doc, published = self._view.doc, published_ports(self._view.doc)
        self._finders = {key: self._finders.get(key) or RouteFinder(key[1]) for key in published.values()}
        unreadable = doc.unreadable_ids(Program)
        table = {port: each for port, each in (self._table or {}).items() if each.program in unreadable}
        for port, (name, port_name) in published.items():
            if not self._is_barred(port):
                instances = doc.replicas_of(name).values()
                routes = self._finders[name, port_name].find(doc, self._reports.doc, doc.programs[name], instances)
                table[port] = Published(name, _without_loops(routes, published.keys()))
        return table

    def _is_barred(self, port: int) -> bool:
        """The forwarder has the agent's rights, and `--allow-user` may withhold those from guests."""
        return port < _FIRST_UNPRIVILEGED_PORT and self._keeper.terms.why_not_as(None) is not None

    def _problems(self) -> dict[str, str]:
        doc, published, problems = self._view.doc, published_ports(self._view.doc), {}
        for name, publish in sorted(doc.publishers.items()):
            for port in publish.values():
                if why := self._why_not_forwarded(name, port, published[port][0]):
                    problems[f"{UNPUBLISHED}{name} {port}"] = f"port {port} of {name} is not forwarded: {why}"
        return problems

    def _why_not_forwarded(self, program: str, port: int, publisher: str) -> str | None:
        if publisher != program:
            return f"{publisher} publishes it too"
        if self._is_barred(port):
            return f"--allow-user keeps guests from ports below {_FIRST_UNPRIVILEGED_PORT}"
        return self._trouble if isinstance(self._trouble, str) else self._trouble.get(port)

    def _set_trouble(self, trouble: Problems | str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._view.bell.ring()

    async def _tend_forwarder(self) -> None:
        retry = Retry("forward the published ports")
        while True:
            await self._view.bell.until(lambda: self._table or (self._table == {} and self._keeper.forwarder))
            async with retry:
                try:
                    await (self._keep_it_told() if self._table else self._end_it())
                except (OSError, MeshError) as error:
                    self._set_trouble(f"the forwarder does not run: {error}")
                    raise MeshError(str(error)) from None

    async def _keep_it_told(self) -> None:
        """Returns when the forwarder is gone, or nothing is published."""
        if (process := self._keeper.forwarder) is None or process.over:
            await self._keeper.start_forwarder(self._launch(secrets.token_hex(8)))
            return
        if process.state == "backoff" and process.last_output:
            self._set_trouble(f"the forwarder does not run: {process.why}")
        if (stream := await _connect(process.lineage)) is None:
            await trio.sleep(_CONNECT_EVERY_S)
            return
        async with stream, trio.open_nursery() as nursery, aclosing(newest_lines(stream)) as lines:
            nursery.start_soon(self._send_tables, stream, nursery.cancel_scope)
            async for line in lines:
                self._set_trouble(msgspec.json.decode(line, type=Problems))
            nursery.cancel_scope.cancel()

    async def _send_tables(self, stream: trio.SocketStream, conversation: trio.CancelScope) -> None:
        while table := self._table:
            await send(stream, table)
            await self._view.bell.until(lambda: self._table != table)
        conversation.cancel()

    async def _end_it(self) -> None:
        keeper = self._keeper
        await keeper.kill(FORWARDER)
        await self._view.bell.until(lambda: keeper.forwarder is None or keeper.forwarder.over)
        await keeper.forget(FORWARDER)
        self._set_trouble({})

    def _launch(self, token: str) -> Launch:
        command = (sys.executable, "-P", "-m", "meshctl.peer.forwarding.forwarder", self._view.mesh.mesh, token)
        env = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # wherever this agent found itself
        return Launch(FORWARDER, token, 0, 0, command, env, str(self._folder), stop_timeout=1.0)


async def _connect(token: str) -> trio.SocketStream | None:
    with suppress(ConnectionRefusedError):
        if is_our_user(stream := await trio.open_unix_socket(socket_name(token))):
            return stream
        await stream.aclose()
    return None


def _without_loops(routes: Routes, published: Container[int]) -> Routes:
    """A replica that has yet to restart may be known by a port that is published by now, and leads to a forwarder."""
    vouched, unvouched = (tuple(each for each in targets if each.port not in published) for targets in routes[:2])
    return routes._replace(vouched=vouched, unvouched=unvouched)
