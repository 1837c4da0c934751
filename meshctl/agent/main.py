"""Running an agent: set-up, the loops, and signals."""

import logging
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial

import msgspec
import trio

from meshctl.agent.disk.data_dir import occupy
from meshctl.agent.disk.space import Sizes
from meshctl.agent.leader.election import OnTick, campaign
from meshctl.agent.local import Local
from meshctl.agent.member.address import advertised_address, listen_address
from meshctl.agent.member.reporting import LoadWatch, report_holdings
from meshctl.agent.member.round_trips import report_round_trips
from meshctl.agent.member.session import Session, join, keep_lease, leave
from meshctl.agent.owner.socket import OwnerSocket
from meshctl.agent.owner.yielding import yield_until
from meshctl.agent.retry import Retry
from meshctl.agent.server.answering import answer
from meshctl.agent.server.log_calls import sweep_logs
from meshctl.agent.server.serving import Source
from meshctl.agent.settings import AgentSettings
from meshctl.agent.stopping import STOP_MEMBER
from meshctl.agent.worker.guarding import confirm_fenced, watch_state
from meshctl.agent.worker.loop import Worker
from meshctl.base.bell import Bell
from meshctl.model.errors import StoreUnreachable
from meshctl.model.members import Member, Report
from meshctl.peer.channel import Listener, listen, serve
from meshctl.peer.identity import digest, load_identity
from meshctl.probe.machine import describe
from meshctl.runtime.client import has_keeper, open_keeper
from meshctl.runtime.terms import Terms, own_user
from meshctl.sched.worker.reports import report_of
from meshctl.store.connect import open_store
from meshctl.store.interface import Store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings

log = logging.getLogger(__name__)


def run_agent(settings: AgentSettings, store: StoreSettings, mesh: str) -> None:
    """Returns on SIGTERM, SIGINT or SIGHUP, and leaves the member's programs running."""
    settings = replace(settings, data_dir=settings.data_dir.absolute())
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads cost memory, and the arrays are small
    machine = describe(settings.cpus, settings.mem)
    if settings.cpus:
        os.sched_setaffinity(0, settings.cpus)
    with occupy(settings.data_dir, mesh, settings.name) as id:
        labels = {"arch": machine.arch} | settings.labels
        member = Member(settings.name, id, machine.cpu, machine.mem, settings.watts, labels)
        trio.run(_run, settings, store, mesh, member)


async def _run(settings: AgentSettings, store_settings: StoreSettings, mesh_name: str, member: Member) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, STOP_MEMBER) as signals:
        identity, bell = load_identity(settings.data_dir), Bell()
        host, port = listen_address(settings, store_settings)
        listener = await listen(host, port)
        async with open_store(store_settings) as store:
            await _try_store(store, settings)
            async with open_keeper(
                settings.data_dir, bell.ring, Terms(settings.owned, settings.allowed_users)
            ) as keeper:
                local = Local(settings, MeshStore(store, mesh_name), keeper, identity, bell)
                member = msgspec.structs.replace(
                    await local.hardware.described(member),
                    address=advertised_address(settings, store_settings, host, listener.port),
                    fingerprint=identity.fingerprint,
                    secret_digest=digest(identity.secret),
                    data_dir=str(settings.data_dir),
                    containment=keeper.containment,
                    unenforced=keeper.unenforced,
                    owned=settings.owned,
                    user=own_user(),
                    allowed_users=settings.allowed_users,
                )
                log.info("containment: %s", "; ".join((member.containment, *member.unenforced)))
                owner_socket = OwnerSocket(mesh_name, store_settings.url, local.name, local.owner)
                await _Agent(local, member, owner_socket).run(listener, signals)


async def _try_store(store: Store, settings: AgentSettings) -> None:
    """A wrong address or password is told at once. But programs that were left running need their agent, so that
    they yield to the owner and are thawed again; then, as ever after, an outage is waited out."""
    try:
        await store.txn([], [])
    except StoreUnreachable:
        if not has_keeper(settings.data_dir):
            raise


class _Agent:
    def __init__(self, local: Local, member: Member, owner_socket: OwnerSocket) -> None:
        self._local, self._member, self._owner_socket = local, member, owner_socket
        self._sizes = Sizes(local)
        self._load = LoadWatch(local, member, self._sizes)
        self._session: Session | None = None
        self._joined = trio.Event()
        self._on_tick: OnTick = lambda _: None

    async def run(self, listener: Listener, signals: AsyncIterator[int]) -> None:
        local, for_good = self._local, False
        try:
            count_moves = self._serve_metrics(address) if (address := local.settings.metrics) else trio.sleep_forever
            async with trio.open_nursery() as nursery:
                nursery.start_soon(count_moves)
                await nursery.start(self._owner_socket.serve)
                nursery.start_soon(local.owner.keep, local.mesh)
                nursery.start_soon(local.view.follow)
                nursery.start_soon(self._stay_a_member)
                async with trio.open_nursery() as working:
                    working.start_soon(self._load.watch)
                    working.start_soon(local.hardware.watch, local.keeper)
                    working.start_soon(self._work, listener)
                    for_good = await anext(signals) == STOP_MEMBER
                    working.cancel_scope.cancel()
                if for_good:  # the member is up until its last program has exited
                    await local.keeper.shutdown()
                nursery.cancel_scope.cancel()
        finally:
            if self._session:
                await leave(local.mesh, self._session, for_good=for_good)
            if not for_good and not local.keeper.processes:  # it has nothing to keep
                with trio.move_on_after(2, shield=True):
                    await local.keeper.shutdown()

    def _serve_metrics(self, address: str) -> Callable[[], Awaitable[None]]:
        from meshctl.agent.metrics import Metrics  # not at the top: an agent without them stays small

        metrics = Metrics(self._local.mesh, self._local.name, address)
        self._on_tick = metrics.ticks.observe
        log.info("%s serves metrics at http://%s/metrics", self._local.name, metrics.address)
        return metrics.count_moves

    async def _work(self, listener: Listener) -> None:
        """A member registers first, then reads what it holds, and only then acts."""
        local, source = self._local, Source(self._local)
        await yield_until(local, self._joined)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Worker(local).run)
            nursery.start_soon(serve, listener, local.identity, partial(answer, local, source))
            nursery.start_soon(source.forget_ended_moves)
            nursery.start_soon(watch_state, local)
            nursery.start_soon(sweep_logs, local)
            nursery.start_soon(report_round_trips, local)
            nursery.start_soon(self._sizes.keep_measuring)

    async def _stay_a_member(self) -> None:
        local, retry = self._local, Retry("join the mesh")
        while True:
            report, session = report_of(local.holdings, local.problems), None
            async with retry.logged():
                session = self._session = await join(local.mesh, self._member, report)
            if session:
                log.info("%s joined mesh %s at %s", local.name, local.mesh.mesh, local.mesh.store.name)
                await self._serve_session(session, report)

    async def _serve_session(self, session: Session, report: Report) -> None:
        local = self._local
        async with trio.open_nursery() as nursery:

            async def end_with_lease() -> None:
                await keep_lease(local.mesh, session)
                nursery.cancel_scope.cancel()

            nursery.start_soon(end_with_lease)
            nursery.start_soon(confirm_fenced, local, session)
            nursery.start_soon(report_holdings, local, report, session.revision)
            nursery.start_soon(self._load.report)
            await local.bell.until(lambda: local.view.revision >= session.revision)
            self._joined.set()
            nursery.start_soon(campaign, local.mesh, local.view, local.bell, local.name, session, self._on_tick)
            await local.bell.until(lambda: not self._is_current(session))
            nursery.cancel_scope.cancel()

    def _is_current(self, session: Session) -> bool:
        doc = self._local.doc
        alive = doc.alive.get(self._local.name)
        return alive is not None and alive.session == session.id and doc.policy.lease == session.lease_s
