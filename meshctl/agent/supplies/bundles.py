"""Getting bundles from other members and from clients, and giving them to other members."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from meshctl.agent.disk.locks import Locks
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import VIEW_LAG_S, View
from meshctl.model.bundles import Manifest, short
from meshctl.model.errors import MeshError
from meshctl.peer.calls import Bye, GetBundle, PutBundle
from meshctl.peer.identity import is_secret_of
from meshctl.sched.keeping_bundles import in_keeping_order
from meshctl.transfer.bundles import exchange
from meshctl.transfer.bundles.bundle_dir import BundleDir
from meshctl.transfer.peers import Connection

_SWEEPING = "sweeping bundles"
# A client stays until the program is in the store. One that has died falls silent.
_CLIENT_DECIDES_S = 3600.0


class _Lacking(MeshError):
    pass


class Bundles:
    def __init__(self, view: View, machine: Machine, locks: Locks, data_dir: str) -> None:
        self.dir = BundleDir(Path(data_dir, "bundles"))
        self.has_any = True  # as far as is known
        self._view, self._peers, self._clock, self._locks = view, machine.peers, machine.clock, locks
        self._users = 0

    async def obtain(self, bundle: str, on_progress: Callable[[], None] = lambda: None) -> Manifest:
        async with self._in_use(), self._locks.locked(bundle):
            if (manifest := await self._clock.in_thread(lambda: self.dir.whole(bundle))) is not None:
                return manifest
            failures = []
            for name in in_keeping_order(self._view.doc):
                try:
                    if name != self._view.member:
                        return await self._fetch(name, bundle, on_progress)
                except MeshError as error:
                    failures.append(str(error))
        why = next((f" ({each})" for each in failures if short(bundle) not in each), "")
        raise _Lacking(f"no member that is up can give its files, {short(bundle)}{why}")

    async def take(self, channel: Connection, call: PutBundle) -> None:
        async with self._in_use():
            with suppress(_Lacking):
                if call.members_have_it:
                    await self.obtain(call.bundle)
            async with self._locks.locked(f"{call.bundle} upload"):
                await exchange.take(channel, call.bundle, self.dir, lambda: None)
            await channel.send(exchange.Kept())
            await channel.receive(Bye, _CLIENT_DECIDES_S)
            self.dir.touch(call.bundle)

    async def give(self, channel: Connection, call: GetBundle) -> None:
        view = self._view

        def is_a_member() -> bool:
            return any(is_secret_of(each, call.secret) for each in view.doc.members.values())

        def manifest() -> bytes:
            if (data := self.dir.manifest_data(call.bundle)) is None:
                raise MeshError(f"{view.member} does not have {short(call.bundle)}")
            return data

        with trio.move_on_after(VIEW_LAG_S):
            await view.bell.until(is_a_member)
        if not is_a_member():
            raise MeshError(f"{view.member} gives bundles only to the members of its mesh")
        async with view.only_while(is_a_member, "the caller is no longer a member"), self._in_use():
            await exchange.give(channel, call.bundle, manifest, self.dir.chunks)

    async def sweep(self, used: Collection[str], grace_s: float) -> None:
        if not self._users:
            async with self._locks.locked(_SWEEPING):
                self.has_any = await self._clock.in_thread(lambda: self.dir.sweep(used, grace_s))

    async def _fetch(self, name: str, bundle: str, on_progress: Callable[[], None]) -> Manifest:
        member = self._view.peer(name)
        async with self._peers.dial(member.address, member.fingerprint) as channel:
            await channel.send(GetBundle(self._peers.secret, bundle))
            manifest = await exchange.take(channel, bundle, self.dir, on_progress, self._view.doc.policy.copy_rate)
            await channel.send(exchange.Kept())
        return manifest

    @asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        """Nothing is deleted meanwhile."""
        await self._view.bell.until(lambda: _SWEEPING not in self._locks.taken)
        self._users += 1
        self.has_any = True
        try:
            yield
        except OSError as error:
            raise MeshError(f"{self._view.member} cannot keep the files: {error.strerror or error}") from error
        finally:
            self._users -= 1
            self._view.bell.ring()
