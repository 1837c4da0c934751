"""The standby's side of a sync, and of `state get`."""

from collections.abc import Callable
from functools import partial

import trio

from meshctl.agent.machine import Machine
from meshctl.agent.member.view import VIEW_LAG_S, View
from meshctl.agent.standby.copies import StandbyCopies
from meshctl.base.accounts import ids_of
from meshctl.model.copies import STANDBY, Copy, Instant
from meshctl.model.errors import MeshError
from meshctl.model.programs import program_of
from meshctl.peer.calls import Commit, Done, Sync, TakeLog, TakePass, TakeSnapshot, Welcome
from meshctl.peer.identity import is_secret_of
from meshctl.runtime.keeper.wire import LONGEST_CHECKPOINT_S
from meshctl.sched.standbys.keeping import why_not_now, why_not_sync
from meshctl.sched.standbys.syncing import MOST_FROZEN_S, keeping_memory
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.trust import why_not_take_from
from meshctl.transfer.peers import Connection

# A move to this member, or its owner, waits so long for a sync to end. One that is cut costs a look at every file.
_GRACE_S = 2.0
_LISTED_WITHIN_S = 1.0
_STEPS = TakePass | TakeSnapshot | TakeLog | Commit


class StandbySide:
    def __init__(self, view: View, has: Callable[[], LocalState], machine: Machine, copies: StandbyCopies) -> None:
        self._view, self._has, self._machine, self._copies = view, has, machine, copies

    async def answer(self, channel: Connection, call: Sync) -> None:
        view, ids = self._view, [state.id for state in call.states]
        with trio.move_on_after(VIEW_LAG_S):
            await view.bell.until(lambda: not self._why_never(call))
        self._check(call)
        async with self._copies.locked(*ids):
            self._check(call)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._end_when_uncalled_for, call)
                await self._sync(channel, call, ids)
                await channel.send(Done())
                nursery.cancel_scope.cancel()
            # For this the holder need not wait, nor be there.
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._cancel_when_held, ids, nursery.cancel_scope)
                for id in ids:
                    await self._copies.free_first(id)
                nursery.cancel_scope.cancel()

    async def give(self, channel: Connection, id: str, precopy_passes: int, *, changes_only: bool) -> None:
        async with self._copies.locked(id):
            if (root := self._copies.whole_state(id)) is None:
                raise MeshError(f"{self._view.member} no longer has a standby copy of {id}")
            sender = self._machine.peers.client_sender(root, changes_only=changes_only)
            for final in (*[False] * precopy_passes, True):
                await sender.send_pass(channel, final, self._view.doc.policy.copy_rate)
        await channel.send(Done())

    def _why_never(self, call: Sync) -> str | None:
        doc, holder = self._view.doc, self._view.doc.members.get(call.holder)
        if not (holder and call.states and is_secret_of(holder, call.secret)):
            return f"{self._view.member} takes a sync only from a member of its mesh"
        if self._view.store_is_behind:
            return "the store is behind"
        programs = filter(None, (doc.programs.get(program_of(state.id)) for state in call.states))
        if refusal := next(
            filter(None, (self._machine.keeper.terms.why_not_as(each.spec.user) for each in programs)), None
        ):
            return refusal
        distrust = why_not_take_from(doc, (program_of(state.id) for state in call.states), call.holder)
        return why_not_sync(doc, self._view.member, call.holder, call.states) or distrust

    def _why_not(self, call: Sync) -> str | None:
        return self._why_never(call) or why_not_now(self._view.doc, self._has(), call.states, urgent=call.is_urgent)

    def _check(self, call: Sync) -> None:
        if why := self._why_not(call):
            raise MeshError(why)

    async def _end_when_uncalled_for(self, call: Sync) -> None:
        view = self._view
        while True:
            await view.bell.until(partial(self._why_not, call))
            with trio.move_on_after(_GRACE_S):
                await view.bell.until(partial(self._why_never, call))
            self._check(call)

    async def _cancel_when_held(self, ids: list[str], scope: trio.CancelScope) -> None:
        """A program that is to start on the copy waits for it."""
        view = self._view
        await view.bell.until(lambda: any(id in view.held for id in ids))
        scope.cancel()

    async def _sync(self, channel: Connection, call: Sync, ids: list[str]) -> None:
        bell, listing, copies = self._view.bell, self._view.listing, self._copies
        copies.syncing.update(ids)
        try:
            for id in ids:
                await copies.open(id)
            resumes = all(id in copies.receivers and copies.dirs.has(id, "first") for id in ids)
            await channel.send(Welcome(self._instant_of(call), resumes))
            await self._commit(call, *await self._take_steps(channel, ids))
        finally:
            copies.syncing.difference_update(ids)
            listing.touch(ids)
            bell.ring()
        if call.is_urgent:
            with trio.move_on_after(_LISTED_WITHIN_S):
                await bell.until(lambda: not any(id in listing.touched or id in listing.unlisted for id in ids))

    def _instant_of(self, call: Sync) -> Instant | None:
        found = ((self._copies.by_id.get(state.id), state) for state in call.states)
        instants = {copy.instant if copy and (copy.lineage, copy.epoch) == state[1:] else None for copy, state in found}
        return instants.pop() if len(instants) == 1 else None

    async def _take_steps(self, channel: Connection, ids: list[str]) -> tuple[Commit, dict[str, bool]]:
        """Also returns, for each state that was written to, whether that ended in a snapshot."""
        exact: dict[str, bool] = {}
        doc = self._view.doc
        patience_s = doc.policy.move_timeout + (LONGEST_CHECKPOINT_S if keeping_memory(doc, ids) else MOST_FROZEN_S)
        with trio.move_on_after(patience_s) as stall:

            def goes_on(*_: int) -> None:
                stall.deadline = trio.current_time() + patience_s

            while not isinstance(step := await channel.receive(_STEPS, patience_s), Commit):
                if step.id not in ids:
                    raise MeshError(f"{step.id} is not part of the sync")
                if isinstance(step, TakeLog):
                    logs = self._machine.peers.receiver(f"{self._copies.dirs.folder(step.id)}/logs", owner=ids_of(None))
                    await logs.receive_pass(channel, False, goes_on)
                elif isinstance(step, TakePass):
                    exact[step.id] = False
                    await self._copies.receiver(step.id).receive_pass(channel, False, goes_on)
                else:
                    await self._copies.receiver(step.id).receive_snapshot(channel, goes_on)
                    exact[step.id] = True
                goes_on()
            return step, exact
        raise MeshError("the sync has stalled")

    async def _commit(self, call: Sync, commit: Commit, exact: dict[str, bool]) -> None:
        taken_at, had = self._machine.clock.wall() - commit.age_s, self._instant_of(call)
        if not (all(exact.get(state.id) for state in call.states) if exact else had):
            raise MeshError("the sync is not whole")
        if had and had > commit.instant:
            raise MeshError(f"{self._view.member} has a newer copy")
        copies = [
            Copy(id, STANDBY, lineage, epoch, instant=commit.instant, taken_at=taken_at, is_last=commit.is_last)
            for id, lineage, epoch in call.states
        ]
        await self._copies.commit(copies, "first" if exact else "second")
