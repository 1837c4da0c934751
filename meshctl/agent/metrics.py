"""`--metrics`. Any agent that serves them speaks for the whole mesh, so a takeover changes nothing for a scraper."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress

import trio
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from meshctl.agent.retry import Retry
from meshctl.model.addresses import join_address, split_address
from meshctl.model.document import Document
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.groups import Group
from meshctl.model.leading import Control, Leader
from meshctl.model.members import Alive, Marks, Member, Report, Standing
from meshctl.model.programs import Instance, Program
from meshctl.model.standbys import Standby
from meshctl.sched.members.owner_busy import why_busy
from meshctl.sched.standbys.ages import ages_of
from meshctl.sched.states import shown_instances, state_of
from meshctl.store.mesh import MeshStore

# However many scrape, the store is read no more often than this.
FRESH_FOR_S = 1.0
_GAP_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_TICK_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_TABLES = (Control, Leader, Member, Alive, Marks, Standing, Report, Program, Instance, Group, Standby)
_RESULTS = {"move_done": "done", "move_failed": "failed"}


class Metrics(Collector):
    def __init__(self, mesh: MeshStore, member: str, address: str) -> None:
        """Binds at once, so that a bad address is told before the member joins."""
        self._mesh, self._member = mesh, member
        self._token, self._reading = trio.lowlevel.current_trio_token(), trio.Lock()
        self._read: tuple[float, Document | None] = (-math.inf, None)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        self._moves = Counter("meshctl_moves", "Moves that have ended", ["result"], registry=registry)
        self._gaps = Histogram(
            "meshctl_move_gap_seconds", "Downtime in a move", buckets=_GAP_BUCKETS_S, registry=registry
        )
        self.ticks = Histogram("meshctl_tick_seconds", "The leader's pass", buckets=_TICK_BUCKETS_S, registry=registry)
        for result in _RESULTS.values():
            self._moves.labels(result)
        registry.register(self)
        host, port = split_address(address, "--metrics")
        try:
            self.address = join_address(host, start_http_server(port or 0, host, registry)[0].server_port)
        except (OSError, ValueError) as error:
            raise BadInput(f"--metrics: cannot listen on {address}: {getattr(error, 'strerror', error)}") from None

    async def count_moves(self) -> None:
        retry, since = Retry("read the notes for the metrics"), None
        while since is None:
            async with retry:
                since = await self._mesh.last_seq()
        async with self._mesh.follow_notes(since) as notes:
            async for note in notes:
                if result := _RESULTS.get(note.kind):
                    self._moves.labels(result).inc()
                if note.gap_s is not None:
                    self._gaps.observe(note.gap_s)

    def collect(self) -> Iterator[Metric]:
        """In a thread of the HTTP server."""
        doc = trio.from_thread.run(self._document, trio_token=self._token)
        yield GaugeMetricFamily("meshctl_store_up", "Whether this agent can read the store", doc is not None)
        leads = doc is not None and doc.leader is not None and doc.leader.name == self._member
        yield GaugeMetricFamily("meshctl_leader", "Whether this agent leads the mesh", leads)
        if doc is not None:
            yield from _gauges(doc)

    async def _document(self) -> Document | None:
        async with self._reading:
            if trio.current_time() - self._read[0] >= FRESH_FOR_S:
                doc = None
                with suppress(MeshError):
                    doc = await self._mesh.read(*_TABLES)
                self._read = trio.current_time(), doc
            return self._read[1]


def _gauges(doc: Document) -> Iterator[Metric]:
    yield GaugeMetricFamily("meshctl_paused", "Whether the scheduler is paused", doc.control.paused)
    up = GaugeMetricFamily("meshctl_member_up", "Whether the member's lease is alive", labels=["member"])
    busy = GaugeMetricFamily("meshctl_member_busy", "Whether the member is its owner's", labels=["member"])
    for name in sorted(doc.members):
        up.add_metric([name], doc.is_up(name))
        busy.add_metric([name], why_busy(doc, name) is not None)
    labels = ["program", "index", "member", "state"]
    states = GaugeMetricFamily("meshctl_instance_state", "1 for the state that the instance is in", labels=labels)
    for name, program in sorted(doc.programs.items()):
        for index, instance in shown_instances(doc, program).items():
            states.add_metric(
                [name, str(index), (instance and instance.holder) or "", state_of(doc, program, instance)], 1
            )
    yield from (up, busy, states)
    yield from _standby_gauges(doc)


def _standby_gauges(doc: Document) -> Iterator[Metric]:
    labels, wall = ["program", "index", "member"], time.time()
    ages = GaugeMetricFamily(
        "meshctl_standby_age_seconds", "The age of a standby's copy; +Inf with none", labels=labels
    )
    behind = GaugeMetricFamily("meshctl_standby_behind", "Whether the standby has fallen behind", labels=labels)
    short = GaugeMetricFamily("meshctl_standby_shortfall", "Whether it has too few standbys", labels=labels[:2])
    for _, instance in sorted(pair for pair in doc.instances.items() if pair[1].standbys or pair[1].standby_shortfall):
        which = [instance.program, str(instance.index)]
        short.add_metric(which, instance.standby_shortfall is not None)
        for age in ages_of(doc, instance, wall):
            ages.add_metric([*which, age.member], math.inf if age.age_s is None else age.age_s)
            behind.add_metric([*which, age.member], age.behind is not None)
    yield from (each for each in (ages, behind, short) if each.samples)
