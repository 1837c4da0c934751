"""Running an agent on the real machine: set-up, signals, and what only a real one serves."""

import logging
import os
import signal
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import trio

from meshctl.agent.agent import Agent
from meshctl.agent.disk.data_dir import occupy
from meshctl.agent.disk.old_output import sweep_logs
from meshctl.agent.disk.system import SystemDisk
from meshctl.agent.leader.pinning import pin_scheduler
from meshctl.agent.machine import Machine, SystemClock
from meshctl.agent.member.access import keep_access
from meshctl.agent.member.address import advertised_address, listen_address
from meshctl.agent.member.hardware import Hardware
from meshctl.agent.member.sensors import SystemSensors
from meshctl.agent.member.view import View
from meshctl.agent.owner.socket import OwnerSocket
from meshctl.agent.retry import Displaced
from meshctl.agent.settings import AgentSettings
from meshctl.agent.stopping import STOP_MEMBER
from meshctl.agent.supplies.upkeep import Upkeep
from meshctl.base.bell import Bell
from meshctl.base.clock import boot_id
from meshctl.base.old_cpu import numpy_fault
from meshctl.base.tasks import alongside
from meshctl.model.errors import StoreUnreachable
from meshctl.model.members import Member
from meshctl.peer.channel import listen
from meshctl.peer.identity import digest, load_identity
from meshctl.probe.machine import describe
from meshctl.probe.site import site_of
from meshctl.runtime.abilities import find_lacks
from meshctl.runtime.client import KeeperClient, has_keeper, open_keeper
from meshctl.runtime.keeper.memory.needs import cpu_features
from meshctl.runtime.terms import Terms, own_user
from meshctl.store.connect import open_store
from meshctl.store.interface import Store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings
from meshctl.transfer.peers import TlsPeers

if TYPE_CHECKING:
    from meshctl.agent.metrics import Metrics

log = logging.getLogger(__name__)


def run_agent(settings: AgentSettings, store: StoreSettings, mesh: str) -> None:
    """Returns on SIGTERM, SIGINT or SIGHUP, and leaves the member's programs running."""
    settings = replace(settings, data_dir=settings.data_dir.absolute())
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads cost memory, and the arrays are small
    machine = describe(settings.cpus, settings.mem)
    if settings.cpus:
        os.sched_setaffinity(0, settings.cpus)
    with occupy(settings.data_dir, mesh, settings.name) as id:
        pin_scheduler()
        labels = {"arch": machine.arch} | settings.labels
        member = Member(settings.name, id, machine.cpu, machine.mem, settings.watts, labels)
        trio.run(_run, settings, store, mesh, member)


async def _run(settings: AgentSettings, store_settings: StoreSettings, mesh_name: str, member: Member) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, STOP_MEMBER) as signals:
        identity, bell, hardware = load_identity(settings.data_dir), Bell(), Hardware()
        host, port = listen_address(settings, store_settings)
        listener = await listen(host, port)
        async with open_store(store_settings) as store:
            await _try_store(store, settings)
            terms = Terms(
                settings.owned, settings.allowed_users, settings.hide, settings.containers, settings.trust_checkpoints
            )
            async with open_keeper(settings.data_dir, bell.ring, terms) as keeper:
                member = msgspec.structs.replace(
                    await hardware.described(member),
                    address=advertised_address(settings, store_settings, host, listener.port),
                    fingerprint=identity.fingerprint,
                    secret_digest=digest(identity.secret),
                    data_dir=str(settings.data_dir),
                    containment=keeper.containment,
                    unenforced=keeper.unenforced,
                    owned=settings.owned,
                    on_owner=settings.on_owner,
                    user=own_user(),
                    allowed_users=settings.allowed_users,
                    cannot_lead=_why_not_lead(),
                    lacks=await find_lacks(keeper),
                    cpu_features=cpu_features() if settings.trust_checkpoints else None,
                )
                log.info("containment: %s", "; ".join((member.containment, *member.unenforced)))
                view = View(member.name, MeshStore(store, mesh_name, store_settings), bell)
                process = _Process(settings, store_settings.url, keeper, SystemSensors(settings, hardware))
                peers = TlsPeers(identity, listener, has_roles=view.mesh.login is not None)
                async with alongside(lambda: keep_access(view, store_settings)):
                    await process.run(member, view, peers, signals)


def _why_not_lead() -> tuple[str, ...]:
    if not (fault := numpy_fault()):
        return ()
    why, mend = fault[0], f"{fault[1]}; then restart the agent"
    log.warning("this member cannot lead, as %s; %s", why, mend)
    return why, mend


async def _try_store(store: Store, settings: AgentSettings) -> None:
    """A wrong address or password is told at once. But programs that were left running need their agent, so that
    they yield to the owner and are thawed again; then, as ever after, an outage is waited out."""
    try:
        await store.txn([], [])
    except StoreUnreachable:
        if not has_keeper(settings.data_dir):
            raise


class _Process:
    def __init__(self, settings: AgentSettings, store_url: str, keeper: KeeperClient, sensors: SystemSensors) -> None:
        self._settings, self._store_url, self._keeper, self._sensors = settings, store_url, keeper, sensors

    async def run(self, member: Member, view: View, peers: TlsPeers, signals: AsyncIterator[int]) -> None:
        keeper, agent, for_good = self._keeper, None, False
        network = f"{boot_id()}/{Path('/proc/self/ns/net').stat().st_ino}"
        site = site_of(member.name, self._settings.data_dir)
        machine = Machine(keeper, SystemDisk(), peers, SystemClock(), self._sensors, network, site)
        try:
            metrics = self._serve_metrics(view)
            agent = Agent(member, view, machine, metrics.ticks.observe if metrics else lambda _: None)
            async with trio.open_nursery() as nursery:
                if metrics:
                    nursery.start_soon(metrics.count_moves)
                await nursery.start(OwnerSocket(view.mesh.mesh, self._store_url, member.name, agent.owner).serve)
                nursery.start_soon(agent.stay_a_member)
                nursery.start_soon(agent.serve)
                if await self._work_until(agent, signals) == STOP_MEMBER:
                    await keeper.shutdown()  # the member is up until its last program has exited
                    await agent.syncs.finish()
                    for_good = True
                nursery.cancel_scope.cancel()
        except* Displaced:
            await keeper.shutdown()
            raise
        finally:
            if agent:
                await agent.leave(for_good=for_good)
            if not for_good and not keeper.processes and not keeper.forwarder:  # it has nothing to keep
                with trio.move_on_after(2, shield=True):
                    await keeper.shutdown()

    async def _work_until(self, agent: Agent, signals: AsyncIterator[int]) -> int:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._sensors.watch, self._keeper)
            nursery.start_soon(agent.work)
            nursery.start_soon(self._tidy, agent)
            agent.view.after_update = lambda: self._publish_if_needed(agent, nursery)
            number = await anext(signals)
            nursery.cancel_scope.cancel()
        return number

    def _publish_if_needed(self, agent: Agent, nursery: trio.Nursery) -> None:
        if not (agent.view.doc.publishers or self._keeper.forwarder) or nursery.cancel_scope.cancel_called:
            return
        from meshctl.agent.member.publishing import Publisher  # not at the top: other agents stay small

        def tell(problems: dict[str, str]) -> None:
            agent.unpublished = problems

        agent.view.after_update = None
        nursery.start_soon(Publisher(agent.view, self._keeper, self._settings.data_dir, tell).run)

    async def _tidy(self, agent: Agent) -> None:
        await agent.joined.wait()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sweep_logs, self._settings.data_dir, agent.view, agent.has)
            nursery.start_soon(Upkeep(agent.view, agent.has, agent.supplier).run)

    def _serve_metrics(self, view: View) -> "Metrics | None":
        if not self._settings.metrics:
            return None
        from meshctl.agent.metrics import Metrics  # not at the top: an agent without them stays small

        metrics = Metrics(view.mesh, view.member, self._settings.metrics)
        log.info("%s serves metrics at http://%s/metrics", view.member, metrics.address)
        return metrics
