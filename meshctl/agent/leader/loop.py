"""The leader's loop: gather changes, decide, commit the edits, and wait until they have come back."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import trio

from meshctl.agent.leader.faults import Faults
from meshctl.agent.machine import Clock
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.base.bell import Bell
from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.groups import Survey
from meshctl.model.leading import CandidateList, Leader, MeshTime, MoveBudget
from meshctl.model.members import Leftover, Load, Report, Standing
from meshctl.model.programs import ProgramHistory
from meshctl.model.standbys import Standby
from meshctl.store.mesh import MeshStore

if TYPE_CHECKING:
    from meshctl.sched.term import Term

OnTick = Callable[[float], None]

# Changes to these wait for the next tick; any other wakes the leader at once.
_UNHURRIED = tuple(
    kind.key_of()
    for kind in (Load, Report, Leftover, Standby, MeshTime, MoveBudget, CandidateList, Standing, ProgramHistory, Survey)
)
_COMPACTIONS_A_PERIOD = 8
_CLOCK = MeshTime.key_of()

log = logging.getLogger(__name__)


class _Inbox:
    """The changes since the last step: the latest for each key, so it is never larger than the mesh."""

    def __init__(self) -> None:
        self.bell = Bell()
        self.revision = 0
        self.urgent = False
        self._changes: dict[str, Change] = {}
        self._complete = False

    async def fill(self, mesh: MeshStore) -> None:
        """Returns if the store has gone back, as its listing then lacks a write of the leader's."""
        clock_revision = 0
        async with mesh.follow() as updates:
            async for update in updates:
                revisions = [change.revision for change in update.changes if change.key == _CLOCK]
                if update.complete and max(revisions, default=0) < clock_revision:
                    return
                clock_revision = revisions[-1] if revisions else clock_revision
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


class LeaderLoop:
    def __init__(self, view: View, clock: Clock, elected_at: int, faults: Faults, on_tick: OnTick) -> None:
        """`elected_at` is the revision that created the leader's key. `on_tick` is told how long each pass took."""
        self._mesh, self._clock, self._name, self._faults, self._on_tick = (
            view.mesh,
            clock,
            view.member,
            faults,
            on_tick,
        )
        self._on_store_behind = view.find_store_behind
        self._while_elected = {Leader.key_of(): elected_at}
        self._inbox = _Inbox()

    async def run(self) -> None:
        """Returns only if the scheduler cannot go on at all."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow)
            try:
                term = await self._clock.in_thread(self._begin_term, abandon_on_cancel=True)
            except Exception as error:
                self._faults.caught([error])
            else:
                await self._inbox.bell.until(lambda: self._inbox.revision)
                nursery.start_soon(self._compact_history, term.doc)
                await self._lead(term)
            nursery.cancel_scope.cancel()

    async def _follow(self) -> None:
        await self._inbox.fill(self._mesh)
        self._on_store_behind()  # which ends the session, and this term with it

    def _begin_term(self) -> "Term":
        from meshctl.sched.term import Term  # loads NumPy; see `pinning`

        return Term(self._name)

    async def _lead(self, term: "Term") -> None:
        retry = Retry("write the leader's decisions")
        while True:
            began, seen = trio.current_time(), self._inbox.revision
            try:
                # In a thread, so that a long pass does not delay the lease.
                step = partial(self._step, term, *self._inbox.take())
                edits = await self._clock.in_thread(step, abandon_on_cancel=True)
            except Exception as error:  # its view may be half changed
                self._faults.caught([error])
                return
            self._faults.caught(term.faults)
            self._on_tick(trio.current_time() - began)
            async with retry:
                await self._commit(term, edits, seen)
                with trio.move_on_at(began + term.doc.policy.tick):
                    await self._inbox.bell.until(lambda: self._inbox.urgent)

    def _step(self, term: "Term", changes: list[Change], complete: bool) -> list[Edit]:
        term.absorb(changes, complete=complete)
        return term.decide(self._clock.boottime())

    async def _commit(self, term: "Term", edits: list[Edit], seen: int) -> None:
        """After a conflict or a timeout the rest is dropped, and decided again from what the store then holds."""
        if fault := self._faults.edit(term.doc):
            edits = [fault, *edits]
        if not edits:
            return
        last_seq = None if term.knows_last_seq else await self._mesh.last_seq()
        awaited = seen + 1
        for batch in term.transactions(edits, self._clock.wall(), last_seq):
            revision = await self._mesh.commit(batch, created=self._while_elected)
            if revision is None:
                break
            term.committed(batch, revision)
            awaited = revision
            for note in batch.notes:
                log.info("%s: %s", note.kind, note.text)
        with trio.move_on_after(term.doc.policy.lease):
            await self._inbox.bell.until(lambda: self._inbox.revision >= awaited)

    async def _compact_history(self, doc: Document) -> None:
        """etcd keeps every old value until it is told otherwise."""
        retry, marks = Retry("compact the store's history"), deque[tuple[float, int]]()
        while True:
            await trio.sleep(min((doc.policy.compact or 60) / _COMPACTIONS_A_PERIOD, 15))
            if (keep_s := doc.policy.compact) is None:
                marks.clear()
                continue
            marks.append((trio.current_time(), self._inbox.revision))
            old = None
            while marks and trio.current_time() - marks[0][0] >= keep_s:
                old = marks.popleft()[1]
            if old is not None:
                async with retry:
                    await self._mesh.store.compact(old)
