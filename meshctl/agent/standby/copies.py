"""The standby copies that the member has. Every change goes through here, so that what it tells of them stays true."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.locks import Locks
from meshctl.agent.disk.standby_dirs import StandbyDirs, Tree
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.model.copies import INCOMING, Copy
from meshctl.model.errors import MeshError
from meshctl.sched.standbys.keeping import fate_of, must_set_aside
from meshctl.transfer.peers import Receiver

# For each instance its whole copy, or else whether anything of it is there.
_Found = dict[str, tuple[Copy, Tree] | bool]
_Run = Callable[[Callable[[], None]], Awaitable[None]]


class StandbyCopies:
    """A caller holds `locked` for the instances that it changes or reads, unless a method says that it locks."""

    def __init__(self, view: View, machine: Machine, copies: Copies, locks: Locks) -> None:
        self.dirs = StandbyDirs(machine.disk, copies.dirs.data_dir)
        self.by_id: dict[str, Copy | None] = {}  # None: only what a sync that was cut has left
        self.syncing: set[str] = set()
        self.receivers: dict[str, Receiver] = {}  # they remember the last pass
        self._whole: dict[str, Tree] = {}
        self._view, self._machine, self._copies, self._locks = view, machine, copies, locks
        self._one_at_a_time = trio.Lock()
        self._take_in(self._read(self.dirs.ids()))

    @asynccontextmanager
    async def locked(self, *ids: str) -> AsyncIterator[None]:
        async with self._locks.locked(*(f"{id} standby" for id in ids)):
            yield

    def refresh(self) -> None:
        """Brings the listing up to date."""
        view = self._view
        if not view.listing.touched:
            return
        for id in (view.listing.touched.keys() & self.receivers.keys()) - self.syncing:
            if (instance := view.doc.instances.get(id)) and view.member in instance.synced:
                del self.receivers[id]  # it may stay at rest for good
        view.listing.refresh(view.doc, self.by_id, self.syncing)
        view.bell.ring()

    def whole_state(self, id: str) -> str | None:
        return self.dirs.state(id, self._whole[id]) if id in self._whole else None

    async def open(self, id: str) -> None:
        """Afterwards the first tree may be written to."""
        await self._change([id], partial(self.dirs.open, id))
        if (copy := self.by_id.get(id)) and must_set_aside(self._view.doc, copy):
            await self._set_aside(id)
            await self._change([id], partial(self.dirs.open, id))
        await self.free_first(id)

    def receiver(self, id: str) -> Receiver:
        if id not in self.receivers:
            basis = None if self.dirs.has(id, "first") else self.whole_state(id) or self._copies.newest_state(id)
            account = self._view.account_of(id)
            first, second = self.dirs.state(id, "first"), self.dirs.state(id, "second")
            self.receivers[id] = self._machine.peers.receiver(first, basis, account=account, twin=second)
        return self.receivers[id]

    async def commit(self, copies: Sequence[Copy], tree: Tree) -> None:
        await self._change([each.id for each in copies], partial(self.dirs.commit, copies, tree))

    async def free_first(self, id: str) -> None:
        """If the first tree is the copy, the second is made equal to it, and becomes the copy."""
        if self._whole.get(id) == "first" and (copy := self.by_id[id]):
            root = self.dirs.state(id, "first")
            await (self.receivers.get(id) or self._machine.peers.receiver(root)).mirror_to(
                self.dirs.state(id, "second")
            )
            await self.commit([copy], "second")

    async def lend(self, id: str) -> Receiver | None:
        """For a move to this member: the first tree becomes its pre-copy. The second stays, should the move fail.

        This locks.
        """
        copies = self._copies
        if not self.by_id.get(id) or copies.find(id, INCOMING):
            return None
        async with self.locked(id):
            with suppress(MeshError):  # the move then copies all, or says what is wrong with the disk
                await self.free_first(id)
                if self._whole.get(id) == "second" and self.dirs.has(id, "first"):
                    receiver = self.receivers.pop(id, None)
                    await copies.change(id, partial(copies.dirs.take_as_incoming, self.dirs.folder(id, "first"), id))
                    return receiver
        return None

    async def take_up(self, id: str) -> None:
        """Makes it an ordinary copy, on which a program can start. This locks."""
        async with self.locked(id):
            await self._set_aside(id)

    async def clear_away(self) -> None:
        """Those that the mesh no longer needs. This locks."""
        view, retry = self._view, Retry("clear away a standby copy")
        while True:
            await view.bell.until(lambda: view.listing.to_clear or view.listing.touched)
            self.refresh()
            for id in list(view.listing.to_clear):
                del view.listing.to_clear[id]
                async with retry, self.locked(id):
                    await self._clear(id)

    async def _clear(self, id: str) -> None:
        view = self._view
        fate = fate_of(view.doc, view.member, id, self.by_id[id]) if id in self.by_id else None
        if fate == "set aside":
            await self._set_aside(id)
        elif fate == "delete":
            self.receivers.pop(id, None)
            await self._change([id], partial(self.dirs.disown, id))
            try:
                await self._machine.clock.in_thread(partial(self.dirs.remove, id), abandon_on_cancel=True)
            except OSError as error:
                raise self._cannot_write([id], error) from error
            finally:
                await self._change([id], lambda: None)

    async def _set_aside(self, id: str) -> None:
        await self._change([id], self.dirs.finish_commit)
        if (copy := self.by_id.get(id)) is None:
            return
        self.receivers.pop(id, None)
        folder = self.dirs.folder(id, self._whole[id])

        def move() -> None:
            self._copies.dirs.take_in(folder, copy)
            self.dirs.keep_logs(id)

        await self._change([id], move, partial(self._copies.change, id))

    async def _change(self, ids: Sequence[str], change: Callable[[], None], run: _Run | None = None) -> None:
        """Reads back what is there, whether or not it worked."""
        found: _Found = {}

        def work() -> None:
            try:
                change()
            finally:
                found.update(self._read(ids))

        try:
            async with self._one_at_a_time:
                await (run or self._machine.clock.in_thread)(work)
        except OSError as error:
            raise self._cannot_write(ids, error) from error
        finally:
            self._take_in(found)

    def _read(self, ids: Iterable[str]) -> _Found:
        return {id: self.dirs.read(id) or self.dirs.has(id) for id in ids}

    def _take_in(self, found: _Found) -> None:
        for id, each in found.items():
            self._whole.pop(id, None)
            self.by_id[id] = None
            if isinstance(each, tuple):
                self.by_id[id], self._whole[id] = each
            elif not each:
                del self.by_id[id]
        self._view.listing.touch(found)
        self._view.bell.ring()

    def _cannot_write(self, ids: Sequence[str], error: OSError) -> MeshError:
        return MeshError(f"cannot write the standby copy of {ids[0]} on {self._view.member}: {error.strerror or error}")
