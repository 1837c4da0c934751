"""Running all checks at once, under one deadline."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import trio

from meshctl import __version__
from meshctl.base.clock import boot_id
from meshctl.client.checks import clocks, endpoints, members, roles, standbys, surroundings, versions
from meshctl.client.checks.endpoints import Seen
from meshctl.client.checks.findings import Diagnosis, Finding
from meshctl.model.document import Document
from meshctl.model.errors import MeshError, StoreUnreachable
from meshctl.model.leading import Control, Leader, MeshTime, SchedulerFault
from meshctl.model.members import Alive, Load, Member, Release
from meshctl.model.programs import Program
from meshctl.model.roles import Grant
from meshctl.store.connect import open_store
from meshctl.store.etcd.endpoint import tls_context
from meshctl.store.interface import DEADLINE_S
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings
from meshctl.store.sqlite.location import sharing_risk

_WITHIN_S = DEADLINE_S + 0.2


@dataclass
class _Facts:
    endpoints: list[Seen]
    store: Document | MeshError
    answers: dict[str, str | None] = field(default_factory=dict)


async def examine(settings: StoreSettings, mesh: str) -> Diagnosis:
    if settings.scheme == "etcds":
        tls_context(settings)  # refuses a file that is no certificate
    seen = [] if settings.scheme == "sqlite" else list(map(Seen, settings.known_servers or settings.endpoints))
    facts = _Facts(seen, StoreUnreachable(f"cannot reach the store {settings.url}: no answer"))
    with trio.move_on_after(_WITHIN_S):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_look_at_mesh, settings, mesh, facts)
            for each in seen:
                nursery.start_soon(endpoints.look_at, settings, mesh, each)
    findings = [*_judge_store(settings, facts), *_judge_mesh(facts)]
    if isinstance(facts.store, Document):
        findings += roles.judge_roles(settings, facts.store, filter(None, (each.version for each in seen)))
    findings += clocks.judge_certificates(settings, seen, time.time())
    ok = all(finding.level != "problem" for finding in findings)
    return Diagnosis(settings.url, mesh, not isinstance(facts.store, StoreUnreachable), ok, findings)


async def _look_at_mesh(settings: StoreSettings, mesh: str, facts: _Facts) -> None:
    if settings.scheme == "sqlite" and not settings.path.exists():  # opening would make it
        facts.store = MeshError(f"{settings.path} does not exist, so no agent has used this store")
        return
    try:
        async with open_store(settings) as store:
            facts.store = await MeshStore(store, mesh, settings).read(
                Grant, Control, Leader, MeshTime, SchedulerFault, Member, Release, Alive, Load, Program
            )
            if any(each.spec.standbys for each in facts.store.programs.values()):
                facts.store = await MeshStore(store, mesh, settings).read()
    except MeshError as error:
        facts.store = error
        return
    await members.call_all(facts.store, facts.answers)


def _judge_store(settings: StoreSettings, facts: _Facts) -> Iterator[Finding]:
    if isinstance(facts.store, MeshError):
        yield Finding("store", "problem", str(facts.store), _how_to_reach(settings, facts.store))
        return
    if risk := sharing_risk(settings):
        yield Finding("store", "warning", *risk)
    elif settings.scheme == "sqlite":
        yield Finding("store", "ok", "the SQLite file is readable; it serves this machine only")
    elif settings.scheme == "etcds":
        yield Finding("store", "ok", "TLS works" + (", with a client certificate" if settings.cert else ""))
    elif settings.insecure:
        text = "etcd is reached in plaintext, and whoever can write it can run commands on every member"
        yield Finding("store", "warning", text, "give etcd certificates, and use etcds://")
    for seen in facts.endpoints:
        yield from endpoints.judge(settings, seen)
    yield from endpoints.judge_space(facts.endpoints)
    yield from endpoints.judge_compaction(facts.endpoints, compacts=facts.store.policy.compact is not None)
    for key, error in facts.store.unreadable.items():
        yield Finding("store", "problem", f"the record {key} is unreadable: {error}", "restart the agent that wrote it")


def _how_to_reach(settings: StoreSettings, error: MeshError) -> str:
    if settings.scheme == "sqlite":
        return "start an agent on it, or name the right store with --store or in the config file"
    if isinstance(error, StoreUnreachable):
        journal = endpoints.journal_of(settings)
        return f"a majority of etcd's members must run: read {journal} there; check addresses and firewalls"
    return "check --ca, --cert, --key and --user; etcd's certificate must name the address that is in --store"


def _judge_mesh(facts: _Facts) -> Iterator[Finding]:
    if isinstance(doc := facts.store, Document):
        yield members.judge_leader(doc)
        yield from members.judge_followers(doc)
        yield from versions.judge_versions(doc, __version__)
        yield from members.judge_sensors(doc)
        yield from members.judge_disks(doc)
        yield from members.judge_cgroups(doc)
        yield from surroundings.judge_surroundings(doc)
        yield from standbys.judge_standbys(doc, time.time())
        yield from members.judge_peers(doc, facts.answers)
        yield from clocks.judge_clocks(doc, facts.endpoints, time.time(), boot_id())
