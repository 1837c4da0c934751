"""Calls to an etcd cluster: one deadline, failing over between members, and logging in."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import trio

from meshctl.model.errors import BadInput, MeshError, StoreUnreachable
from meshctl.store.etcd.endpoint import Endpoint, Failure, Stream, load_credentials
from meshctl.store.etcd.failures import brief, is_transient, needs_login, never_applied, refusal
from meshctl.store.etcd.rpc import quiet_start, rpc
from meshctl.store.etcd.tls import tls_fault
from meshctl.store.interface import DEADLINE_S
from meshctl.store.logins import stamp_of
from meshctl.store.settings import StoreSettings

# How long one member of several may keep silent. A write gets longer, since giving up leaves it unsettled.
_READ_PATIENCE_S = 1.0
_WRITE_PATIENCE_S = 1.5
_TRUSTED_FOR_S = 1.5
_ROUND_PAUSE_S = 0.1


class EtcdClient:
    def __init__(self, settings: StoreSettings, *, alone: bool = False) -> None:
        self._settings, self._login, self._alone = settings, settings.login, alone
        self._stamp = self._stamp_of_files()
        self._endpoints = self._connect()
        self._current = self._endpoints[0]
        self._outdated: Endpoint | None = None
        self._token: str | None = None  # None: not logged in; empty: the cluster asks for no login

    async def call(self, method: str, request: Any) -> Any:
        """For requests that do no harm when repeated."""
        return await self._call(method, request, trio.current_time() + DEADLINE_S, repeatable=True)

    async def write(self, request: Any, key: bytes) -> Any:
        """Send a transaction at most once. A member that has not answered lately must first read `key`."""
        deadline = trio.current_time() + DEADLINE_S
        if len(self._endpoints) > 1 and trio.current_time() - self._current.answered_at > _TRUSTED_FOR_S:
            await self._call("Range", rpc.RangeRequest(key=key, count_only=True), deadline, repeatable=True)
        return await self._call("Txn", request, deadline, repeatable=False)

    @contextmanager
    def watch(self, request: Any) -> Iterator[Stream]:
        """A stream from the member that answered last."""
        with self._current.watch(request, self._token) as stream:
            yield stream

    def close(self) -> None:
        for endpoint in self._endpoints:
            endpoint.close()

    def _connect(self) -> list[Endpoint]:
        with quiet_start():
            credentials = load_credentials(self._settings)
        addresses = dict.fromkeys([*([] if self._alone else self._settings.known_servers), *self._settings.endpoints])
        return [Endpoint(address, credentials) for address in addresses]

    def _stamp_of_files(self) -> object:
        return stamp_of(self._settings.cert) if self._login and self._settings.cert else None

    def _follow_files(self) -> None:
        """A renewed certificate and a new server count without a restart. A connection that works is kept."""
        if (stamp := self._stamp_of_files()) == self._stamp:
            return
        with suppress(BadInput):  # the certificate and its key are being replaced
            fresh, self._stamp = self._connect(), stamp
            for each in [*self._endpoints]:
                if each is not self._current:
                    each.close()
            self._endpoints, self._outdated = [self._current, *fresh], self._current

    async def _call(self, method: str, request: Any, deadline: float, *, repeatable: bool) -> Any:
        self._follow_files()
        causes: dict[str, str] = {}
        tls_faults: dict[str, str | None] = {}
        failures = 0
        while trio.current_time() < deadline:
            endpoint = self._current
            try:
                return await self._attempt(endpoint, method, request, deadline, repeatable)
            except Failure as failure:
                if not is_transient(failure):
                    raise refusal(self._settings.url, method, failure, self._login) from None
                self._leave(endpoint, failure)
                causes[endpoint.address] = brief(failure)
                await self._diagnose(endpoint.address, failure, tls_faults)
            failures += 1
            rounds, within_round = divmod(failures, len(self._endpoints))
            if not within_round:
                await trio.sleep_until(min(deadline, trio.current_time() + rounds * _ROUND_PAUSE_S))
        raise self._unreachable(causes | {address: fault for address, fault in tls_faults.items() if fault})

    async def _attempt(self, endpoint: Endpoint, method: str, request: Any, deadline: float, repeatable: bool) -> Any:
        if self._settings.user and self._token is None:
            await self._log_in(endpoint, deadline)
        try:
            return await self._send(endpoint, method, request, deadline, repeatable)
        except Failure as failure:
            if not (self._settings.user and needs_login(failure)):
                raise
        await self._log_in(endpoint, deadline)
        return await self._send(endpoint, method, request, deadline, repeatable)

    async def _send(self, endpoint: Endpoint, method: str, request: Any, deadline: float, repeatable: bool) -> Any:
        timeout_s = self._timeout_s(deadline, _READ_PATIENCE_S if repeatable else _WRITE_PATIENCE_S)
        try:
            return await endpoint.call(method, request, self._token, timeout_s)
        except Failure as failure:
            if repeatable or not is_transient(failure) or never_applied(failure) or needs_login(failure):
                raise
            self._leave(endpoint, failure)
            raise self._unreachable({endpoint.address: f"{brief(failure)}; the change may still be made"}) from None

    async def _log_in(self, endpoint: Endpoint, deadline: float) -> None:
        request = rpc.AuthenticateRequest(name=self._settings.user, password=self._settings.password)
        try:
            reply = await endpoint.call("Authenticate", request, None, self._timeout_s(deadline, _READ_PATIENCE_S))
            self._token = reply.token
        except Failure as failure:
            if "authentication is not enabled" not in failure.details:
                raise
            self._token = ""

    def _timeout_s(self, deadline: float, patience_s: float) -> float:
        left_s = max(0.05, deadline - trio.current_time())
        return min(left_s, patience_s) if len(self._endpoints) > 1 else left_s

    def _leave(self, endpoint: Endpoint, failure: Failure) -> None:
        endpoint.answered_at = float("-inf")
        if endpoint is not self._current or len(self._endpoints) == 1:
            return
        self._current = self._endpoints[(self._endpoints.index(endpoint) + 1) % len(self._endpoints)]
        if failure.code == "DEADLINE_EXCEEDED":  # its watches would stay silent until a keepalive ping fails
            endpoint.break_streams()
        if endpoint is self._outdated:
            self._endpoints.remove(endpoint)
            endpoint.close()

    async def _diagnose(self, address: str, failure: Failure, faults: dict[str, str | None]) -> None:
        """Raise once TLS has failed with every member. One bad certificate is only a member to avoid."""
        if self._settings.scheme != "etcds" or faults.get(address) or not _may_be_tls(failure):
            return
        faults[address] = await tls_fault(self._settings, address)
        if all(faults.get(endpoint.address) for endpoint in self._endpoints):
            raise MeshError(f"TLS with the store at {address} failed: {faults[address]}")

    def _unreachable(self, causes: dict[str, str]) -> StoreUnreachable:
        several = len(self._endpoints) > 1
        told = "; ".join(f"{address}: {cause}" if several else cause for address, cause in causes.items())
        return StoreUnreachable(f"cannot reach the store {self._settings.url}: {told or 'no answer'}")


def _may_be_tls(failure: Failure) -> bool:
    return failure.code == "UNAVAILABLE" and not any(
        words in failure.details.lower()
        for words in ("etcdserver", "connection refused", "timed out", "timeout", "resol")
    )
