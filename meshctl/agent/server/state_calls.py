"""The holder's side of `state get` and `state put`."""

import secrets
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

import trio

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.locks import Locks
from meshctl.agent.disk.state_dirs import UPLOAD
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import CATCH_UP_S, View
from meshctl.base.accounts import Ids, ids_of
from meshctl.model.errors import MeshError
from meshctl.model.programs import Instance
from meshctl.peer.calls import Done, PutState
from meshctl.sched.commands.recovery import put_state, why_not_put
from meshctl.sched.commands.signing import Signature, signed
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.holder import current_copy
from meshctl.transfer.peers import Connection

_COMMIT_TRIES = 5


class StateCalls:
    def __init__(
        self, view: View, has: Callable[[], LocalState], machine: Machine, copies: Copies, locks: Locks
    ) -> None:
        self._view, self._has, self._machine, self._copies, self._locks = view, has, machine, copies, locks

    async def give(self, channel: Connection, id: str, precopy_passes: int, *, changes_only: bool) -> None:
        """The program runs through the pre-copy, and is frozen for the last pass."""
        doc, epoch = self._view.doc, (await self._in_place(id)).epoch
        sender = self._machine.peers.client_sender(self._copies.dirs.state(id), changes_only=changes_only)
        for _ in range(precopy_passes):
            await sender.send_pass(channel, False, doc.policy.copy_rate)
        with trio.move_on_after(doc.policy.move_timeout) as patience:
            async with self._locks.locked(id):
                if self._held(id).epoch != epoch or not self._has_state(id):
                    raise MeshError(f"the state of {id} was replaced meanwhile; try again")
                keeper = self._machine.keeper  # with the lock, one that is at rest stays so
                async with keeper.frozen_for_copy(id) if id in keeper.processes else nullcontext():
                    await sender.send_pass(channel, True)
        if patience.cancelled_caught:
            raise MeshError(f"the last pass would keep {id} frozen for longer than move_timeout; stop it first")
        await channel.send(Done())

    async def take(self, channel: Connection, call: PutState) -> None:
        """The files arrive beside the state, and one write to the store makes them the state."""
        id, dirs, clock = call.id, self._copies.dirs, self._machine.clock
        async with self._locks.locked(f"{id} upload"):
            await self._await_stop(id)
            if not call.replace and not dirs.is_empty(id):
                raise MeshError(f"{id} has state already; --replace sets it aside")
            lineage, owner = f"put{secrets.token_hex(8)}", self._owner(id)
            try:
                async with self._locks.locked(id):
                    await self._copies.change(id, partial(dirs.begin_upload, id))
                await channel.send(Done())
                await self._machine.peers.receiver(dirs.state(id, UPLOAD), owner=owner).receive_pass(channel, True)
                async with self._locks.locked(id):
                    await self._copies.change(id, partial(dirs.keep_upload, id, lineage))
            finally:
                with trio.CancelScope(shield=True), suppress(OSError):
                    await clock.in_thread(partial(dirs.drop_upload, id))
            words = f"state put {id}" + " --replace" * call.replace
            await self._commit(id, lineage, Signature(call.by, words, lineage))
        await self._in_place(id)
        await channel.send(Done())

    async def _commit(self, id: str, lineage: str, signature: Signature) -> None:
        view, copies = self._view, self._copies
        for _ in range(_COMMIT_TRIES):
            seen, instance = view.revision, view.held.get(id)
            if why := why_not_put(view.doc, instance) if instance else f"{id} has left {view.member}":
                break
            if revision := await view.mesh.commit(signed(put_state(view.doc, self._held(id), lineage), signature)):
                await view.reach(revision)
                return
            await view.reach(seen + 1, 1)
        for slot, copy in copies.by_id[id].items():
            if copy.lineage == lineage:
                await copies.change(id, partial(copies.dirs.discard, id, slot))
        await copies.empty_trash()
        raise MeshError(why or f"{id} kept changing; try again")

    async def _await_stop(self, id: str) -> None:
        """`stop` returns before the program has exited, and a script goes straight on to `state put`."""
        view = self._view
        program = view.doc.programs.get(self._held(id).program)
        with trio.move_on_after(program.spec.stop_timeout + CATCH_UP_S if program and program.stopped else 0):
            await view.bell.until(lambda: not (held := self._held(id)).active and (held.has_state or held.missing))
        if why := why_not_put(view.doc, self._held(id)):
            raise MeshError(why)

    def _held(self, id: str) -> Instance:
        if (instance := self._view.held.get(id)) is None:
            raise MeshError(f"{self._view.member} no longer holds {id}; try again")
        return instance

    def _has_state(self, id: str) -> bool:
        return current_copy(self._has(), self._held(id)) is not None

    async def _in_place(self, id: str) -> Instance:
        with trio.move_on_after(CATCH_UP_S):
            await self._view.bell.until(lambda: self._held(id).missing or self._has_state(id))
        if not self._has_state(id):
            raise MeshError(f"the state of {id} is missing on {self._view.member}")
        return self._held(id)

    def _owner(self, id: str) -> Ids:
        """The operator's numeric ids mean nothing here, so the files go to whoever the program runs as."""
        user = self._view.doc.programs[self._held(id).program].spec.user
        if (ids := ids_of(user)) is None:
            raise MeshError(f"there is no user {user!r} on {self._view.member}")
        return ids
