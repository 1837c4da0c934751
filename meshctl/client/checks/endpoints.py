"""Each etcd member by itself: a read as the agents make it, and what its HTTP pages say."""

import http.client
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime

import trio

from meshctl.client.checks.findings import Finding
from meshctl.model.errors import MeshError
from meshctl.model.leading import Leader
from meshctl.model.quantities import format_size
from meshctl.store.connect import open_store
from meshctl.store.etcd.endpoint import tls_context
from meshctl.store.etcd.failures import COMPACT_OTHERWISE, MayNotCompact
from meshctl.store.interface import Store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings

_PAGE_S = 2.5
_MAX_PAGE_BYTES = 4 << 20
_SLOW_S = 0.25  # a quarter of the time after which clients try another member
_NEARLY_FULL = 0.8
_FAR_REVISION = 2**62
_FREE_IT = (
    "run `etcdctl compact REVISION`, `etcdctl defrag --cluster` and `etcdctl alarm disarm`; "
    "or raise ETCD_QUOTA_BACKEND_BYTES, restart etcd, and disarm"
)


@dataclass
class Seen:
    """None: it did not tell."""

    address: str
    read_s: float | None = None
    error: str = "no answer"
    healthy: bool | None = None
    size: int | None = None
    quota: int | None = None
    ahead_s: float | None = None  # of this machine's wall clock
    certificate: bytes | None = None
    refuses_compaction: bool = False
    version: str | None = None


async def look_at(settings: StoreSettings, mesh: str, seen: Seen) -> None:
    """Fills in `seen` as it goes, so that what was learnt survives a deadline."""
    alone = replace(settings, url=f"{settings.scheme}://{seen.address}")
    try:
        async with open_store(alone, alone=True) as store:
            await MeshStore(store, mesh).read(Leader)  # connects, and logs in
            seen.read_s = min([await _timed_read(MeshStore(store, mesh)) for _ in range(3)])
            seen.refuses_compaction = await _refuses_compaction(store)
    except MeshError as error:
        seen.error = str(error).removeprefix(f"cannot reach the store {alone.url}: ")
        return
    await trio.to_thread.run_sync(_read_pages, alone, seen, abandon_on_cancel=True)


def journal_of(settings: StoreSettings) -> str:
    return f"`journalctl -u {'meshctl-etcd' if settings.login else 'etcd'}`"


def judge(settings: StoreSettings, seen: Seen) -> Iterator[Finding]:
    if seen.read_s is None:
        mend = f"on that host, read {journal_of(settings)}; check the address, the firewall and the certificates"
        yield Finding("store", "problem", f"{seen.address}: {seen.error}", mend)
        return
    text = f"{seen.address} answers in {seen.read_s * 1000:.0f} ms"
    if seen.read_s > _SLOW_S:
        yield Finding("store", "warning", text, "give etcd a faster network, or a less busy machine")
    else:
        yield Finding("store", "ok", text)


def judge_space(everyone: list[Seen]) -> Iterator[Finding]:
    size, quota = max(
        ((s.size, s.quota) for s in everyone if s.size and s.quota), key=lambda p: p[0] / p[1], default=(0, 0)
    )
    fill = f"the database takes {format_size(size)} of {format_size(quota)}" if quota else "its size is unknown"
    # One that serves reads has a quorum, so only an alarm makes it unhealthy.
    if any(seen.healthy is False for seen in everyone):
        text = f"etcd says that it is unhealthy, as it does after its database was full; {fill}"
        yield Finding("store", "problem", text, f"see `etcdctl alarm list`; for NOSPACE, {_FREE_IT}")
    elif size > _NEARLY_FULL * quota:
        yield Finding("store", "warning", fill, _FREE_IT)
    elif quota:
        yield Finding("store", "ok", fill)
    elif any(seen.read_s is not None for seen in everyone):
        yield Finding("store", "warning", "etcd did not tell its database's size", "see `etcdctl endpoint status`")


def judge_compaction(everyone: list[Seen], *, compacts: bool) -> Iterator[Finding]:
    if compacts and any(seen.refuses_compaction for seen in everyone):
        text = "etcd does not let this user compact; if the agents may not either, its history grows without end"
        yield Finding("store", "warning", text, COMPACT_OTHERWISE)


async def _refuses_compaction(store: Store) -> bool:
    """Rights are checked first. A revision that is yet to come is then refused anyway, so nothing changes."""
    try:
        await store.compact(_FAR_REVISION)
    except MeshError as error:
        return isinstance(error, MayNotCompact)
    return False


async def _timed_read(mesh: MeshStore) -> float:
    began = trio.current_time()
    await mesh.read(Leader)
    return trio.current_time() - began


def _read_pages(settings: StoreSettings, seen: Seen) -> None:
    if settings.scheme == "etcds":
        context = tls_context(settings)
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(
            seen.address, timeout=_PAGE_S, context=context
        )
    else:
        connection = http.client.HTTPConnection(seen.address, timeout=_PAGE_S)
    with closing(connection), suppress(OSError, ValueError, http.client.HTTPException):
        connection.connect()
        if isinstance(connection.sock, ssl.SSLSocket):
            seen.certificate = connection.sock.getpeercert(binary_form=True)
        metrics = _get(connection, "/metrics", seen)
        seen.size = _metric(metrics, "etcd_mvcc_db_total_size_in_bytes")
        seen.quota = _metric(metrics, "etcd_server_quota_backend_bytes")
        if version := re.search(r'^etcd_server_version\{server_version="(\d+\.\d+\.\d+)', metrics, re.MULTILINE):
            seen.version = version[1]
        if health := re.search(r'"health":\s*"(true|false)"', _get(connection, "/health", seen)):
            seen.healthy = health[1] == "true"


def _get(connection: http.client.HTTPConnection, path: str, seen: Seen) -> str:
    connection.request("GET", path)
    reply = connection.getresponse()
    if date := reply.getheader("Date"):  # whole seconds, rounded down
        seen.ahead_s = parsedate_to_datetime(date).timestamp() + 0.5 - time.time()
    return reply.read(_MAX_PAGE_BYTES).decode(errors="replace")


def _metric(page: str, name: str) -> int | None:
    found = re.search(rf"^{name} ([0-9.e+]+)$", page, re.MULTILINE)
    return int(float(found[1])) if found else None
