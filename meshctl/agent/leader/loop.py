"""The leader's loop: gather changes, call the scheduler, commit its edits, and wait until they have come back."""

import logging
import time
from collections import deque
from collections.abc import Callable

import trio
from msgspec.structs import replace

from meshctl.agent.retry import Retry
from meshctl.base.bell import Bell
from meshctl.base.clock import boottime
from meshctl.model.document import Change
from meshctl.model.edit import Edit
from meshctl.model.groups import Survey
from meshctl.model.leading import CandidateList, Leader, MeshTime, MoveBudget
from meshctl.model.members import Load, Report, Standing
from meshctl.model.programs import ProgramHistory
from meshctl.sched.batches import Chain, batches
from meshctl.sched.scheduler import Scheduler
from meshctl.store.mesh import MeshStore

# Changes to these wait for the next tick; any other wakes the leader at once.
_UNHURRIED = tuple(
    f"{kind.TABLE}/" for kind in (Load, Report, MeshTime, MoveBudget, CandidateList, Standing, ProgramHistory, Survey)
)
_COMPACTIONS_A_PERIOD = 8

log = logging.getLogger(__name__)


async def lead(mesh: MeshStore, name: str, term: int, on_tick: Callable[[float], None]) -> None:
    """`term` is the revision that created the leader's key. `on_tick` is told how long each pass took."""
    inbox = _Inbox()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(inbox.fill, mesh)
        await inbox.bell.until(lambda: inbox.revision)
        leader = _Leader(mesh, Scheduler(name), inbox, term)
        nursery.start_soon(leader.compact_history)
        await leader.run(on_tick)


class _Inbox:
    """The changes since the last step: the latest for each key, so it is never larger than the mesh."""

    def __init__(self) -> None:
        self.bell = Bell()
        self.revision = 0
        self.urgent = False
        self._changes: dict[str, Change] = {}
        self._complete = False

    async def fill(self, mesh: MeshStore) -> None:
        async with mesh.follow() as updates:
            async for update in updates:
                if update.complete:
                    self._changes, self._complete = {}, True
                self._changes.update((change.key, change) for change in update.changes)
                self.urgent |= any(not change.key.startswith(_UNHURRIED) for change in update.changes)
                self.revision = update.revision
                self.bell.ring()

    def take(self) -> tuple[list[Change], bool]:
        taken = list(self._changes.values()), self._complete
        self._changes, self._complete, self.urgent = {}, False, False
        return taken


class _Leader:
    def __init__(self, mesh: MeshStore, scheduler: Scheduler, inbox: _Inbox, term: int) -> None:
        self._mesh, self._scheduler, self._inbox = mesh, scheduler, inbox
        self._doc = scheduler.view.doc
        self._fence = {Leader.key_of(): term}
        self._mesh_time_offset: float | None = None

    async def run(self, on_tick: Callable[[float], None]) -> None:
        retry = Retry("write the leader's decisions")
        while True:
            began, seen = trio.current_time(), self._inbox.revision
            # In a thread, so that a long pass does not delay the lease.
            edits, now = await trio.to_thread.run_sync(self._step, *self._inbox.take(), abandon_on_cancel=True)
            on_tick(trio.current_time() - began)
            async with retry.logged():
                await self._commit(edits, now, seen)
                with trio.move_on_at(began + self._doc.policy.tick):
                    await self._inbox.bell.until(lambda: self._inbox.urgent)

    def _step(self, changes: list[Change], complete: bool) -> tuple[list[Edit], float]:
        if complete:
            self._scheduler.absorb(self._doc.changes_to(changes))
            changes = []
        if self._mesh_time_offset is None:
            self._mesh_time_offset = max(self._doc.mesh_time.now, *self._doc.budget.starts, 0.0) - boottime()
        now = boottime() + self._mesh_time_offset
        return self._scheduler.step(changes, now), now

    async def _commit(self, edits: list[Edit], now: float, seen: int) -> None:
        """After a conflict or a timeout the rest is dropped, and decided again from what the store then holds."""
        if not edits:
            return
        clock = self._doc.mesh_time
        if MeshTime.key_of() not in self._doc.entries or MeshTime.key_of() in self._doc.unreadable:
            clock = replace(clock, note_seq=await self._mesh.last_seq())
        chain = Chain(clock, self._doc.revision_of(MeshTime.key_of()))
        awaited = seen + 1
        for batch in batches(edits):
            revision = await self._mesh.commit(chain.link(batch, now, time.time()), created=self._fence)
            if revision is None:
                break
            chain.committed(batch, revision)
            self._scheduler.committed()
            awaited = revision
            for note in batch.notes:
                log.info("%s: %s", note.kind, note.text)
        with trio.move_on_after(self._doc.policy.lease):
            await self._inbox.bell.until(lambda: self._inbox.revision >= awaited)

    async def compact_history(self) -> None:
        """etcd keeps every old value until it is told otherwise."""
        retry, marks = Retry("compact the store's history"), deque[tuple[float, int]]()
        while True:
            await trio.sleep(min((self._doc.policy.compact or 60) / _COMPACTIONS_A_PERIOD, 15))
            if (keep_s := self._doc.policy.compact) is None:
                marks.clear()
                continue
            marks.append((trio.current_time(), self._inbox.revision))
            old = None
            while marks and trio.current_time() - marks[0][0] >= keep_s:
                old = marks.popleft()[1]
            if old is not None:
                async with retry.logged():
                    await self._mesh.store.compact(old)
