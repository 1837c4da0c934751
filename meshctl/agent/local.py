"""What the loops of one agent share: its view of the mesh, its disk, its keeper, and its part in moves."""

import logging
import random
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.member.hardware import Hardware
from meshctl.agent.member.view import View
from meshctl.agent.owner.owner import Owner
from meshctl.agent.settings import AgentSettings
from meshctl.base.bell import Bell
from meshctl.model.copies import Copy
from meshctl.model.errors import MeshError
from meshctl.model.moves import Outcome
from meshctl.peer.identity import Identity
from meshctl.runtime.client import Keeper
from meshctl.sched.worker.actions import LocalState
from meshctl.store.mesh import MeshStore

# Below the range that Linux gives to outgoing connections.
AUTO_PORTS = range(20000, 32000)

log = logging.getLogger(__name__)


class Local:
    def __init__(
        self, settings: AgentSettings, mesh: MeshStore, keeper: Keeper, identity: Identity, bell: Bell
    ) -> None:
        self.settings, self.mesh, self.keeper, self.identity = settings, mesh, keeper, identity
        self.name = settings.name
        self.bell = bell  # rings when anything here changes
        self.view = View(mesh, bell)
        self.doc = self.view.doc
        self.owner = Owner(self.name, settings.data_dir, self.view, bell)
        self.hardware = Hardware()
        self.shelf = StateDirs(settings.data_dir)
        self.copies = {id: copies for id in self.shelf.ids() if (copies := self.shelf.copies(id))}
        self.outcomes: dict[str, Outcome] = {}
        self.cleared: set[tuple[str, str]] = set()
        self.problems: dict[str, str] = {}
        self.busy: set[str] = set()  # subjects that a task is working on
        self.trash_lock = trio.Lock()
        self._run = secrets.token_hex(4)

    @property
    def holdings(self) -> LocalState:
        data_dir, processes = str(self.settings.data_dir), self.keeper.processes
        has = LocalState(self.name, data_dir, self.copies, processes, self.outcomes, self.cleared, self._spare_port)
        has = has._replace(sensed=self.owner.sensed, claimed=self.owner.claimed)
        return has._replace(allows_user=self._allows_user, agent=self._run)

    def _allows_user(self, user: str | None) -> bool:
        return self.keeper.terms.why_not_as(user) is None

    def copy(self, id: str, slot: str) -> Copy | None:
        return self.copies.get(id, {}).get(slot)

    def find(self, outcome: Outcome) -> None:
        self.outcomes[outcome.move] = outcome
        self.bell.ring()

    async def on_shelf(self, id: str, change: Callable[[], object] = lambda: None) -> None:
        """Makes a change to an instance's copies, and reads back what is there, whether or not it worked."""
        found = self.copies.get(id, {})

        def work() -> None:
            nonlocal found
            try:
                change()
            finally:
                found = self.shelf.copies(id)

        try:
            await trio.to_thread.run_sync(work)
        except OSError as error:
            raise MeshError(f"cannot write the state of {id} on {self.name}: {error.strerror or error}") from error
        finally:
            self.copies[id] = found
            if not found:
                del self.copies[id]
            self.bell.ring()

    @asynccontextmanager
    async def holding(self, subject: str) -> AsyncIterator[None]:
        """Keeps the worker's hands off a subject."""
        await self.bell.until(lambda: subject not in self.busy)
        self.busy.add(subject)
        try:
            yield
        finally:
            self.busy.discard(subject)
            self.bell.ring()

    async def empty_trash(self) -> None:
        async with self.trash_lock:
            try:
                await trio.to_thread.run_sync(self.shelf.empty_trash, abandon_on_cancel=True)
            except OSError as error:
                log.warning("cannot delete an old copy: %s", error)

    def _spare_port(self) -> int:
        taken = {port for instance in self.doc.held_by(self.name).values() for port in instance.ports.values()}
        ports = [port for port in random.sample(AUTO_PORTS, 64) if port not in taken]
        return next(filter(_can_bind, ports), ports[0])


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
