"""The source's side of a move: its state goes only to the target of a move that is live."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import VIEW_LAG_S, View
from meshctl.agent.standby.syncs import Syncs
from meshctl.model.copies import Copy
from meshctl.model.errors import MeshError
from meshctl.model.moves import Move
from meshctl.model.process import Spent
from meshctl.peer.calls import AwaitSeal, Bye, Done, Fetch, Sealed, SendPass, TakeCheckpoint
from meshctl.peer.identity import is_secret_of
from meshctl.runtime.keeper.wire import AHEAD, DROP
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.holder import current_copy, is_sealed, waiting_copy
from meshctl.sched.worker.trust import why_not_move_to
from meshctl.transfer.peers import Connection, Sender


class Source:
    def __init__(
        self, view: View, has: Callable[[], LocalState], machine: Machine, dirs: StateDirs, syncs: Syncs
    ) -> None:
        self._view, self._has, self._machine, self._dirs, self._syncs = view, has, machine, dirs, syncs
        self._senders: dict[tuple[str, str], Sender] = {}  # by move and directory
        self._sent_ahead: dict[str, str] = {}  # the move for which a checkpoint was taken, by instance

    async def answer(self, channel: Connection, call: Fetch) -> None:
        view = self._view
        with trio.move_on_after(VIEW_LAG_S):
            await view.bell.until(lambda: self._live_move(call))
        if (move := self._live_move(call)) is None:
            raise MeshError(f"{view.member} serves state only to the target of a move in flight")
        why_not = partial(why_not_move_to, view.doc, move.programs, move.target)
        if why := why_not():
            raise MeshError(why)
        async with view.only_while(lambda: self._live_move(call) and not why_not(), "the move has ended"):
            await self._serve(channel, move)

    async def forget_ended_moves(self) -> None:
        """A sender's records of a large tree take memory, and a checkpoint takes disk."""
        moves = self._view.doc.moves
        while True:
            await self._view.bell.until(lambda: any(move not in moves for move in self._moves_served()))
            self._senders = {key: sender for key, sender in self._senders.items() if key[0] in moves}
            for id in sorted(self._sent_ahead):
                if self._sent_ahead[id] not in moves:
                    del self._sent_ahead[id]
                    with suppress(MeshError):
                        await self._machine.keeper.checkpoint(id, DROP)

    def _moves_served(self) -> list[str]:
        return [*(move for move, _ in self._senders), *self._sent_ahead.values()]

    def _live_move(self, call: Fetch) -> Move | None:
        doc = self._view.doc
        move = doc.moves.get(call.move)
        if move is None or move.source != self._view.member or move.target not in doc.members:
            return None
        return move if is_secret_of(doc.members[move.target], call.secret) else None

    async def _serve(self, channel: Connection, move: Move) -> None:
        while True:
            match await channel.receive(
                SendPass | TakeCheckpoint | AwaitSeal | Bye, self._view.doc.policy.move_timeout
            ):
                case SendPass(id, final):
                    await self._send(channel, move, id, final)
                case TakeCheckpoint(id) if id in move.instances:
                    self._sent_ahead[id] = move.id
                    await self._machine.keeper.checkpoint(id, AHEAD)
                    await channel.send(Done())
                case AwaitSeal():
                    await self._view.bell.until(lambda: self._is_sealed(move))
                    await channel.send(Sealed(self._stopped_ago(move), self._spent(move)))
                case _:
                    return

    async def _send(self, channel: Connection, move: Move, id: str, final: bool) -> None:
        view = self._view
        if id not in move.instances:
            raise MeshError(f"{id} is not part of the move")
        # An instance that was placed a moment ago may have no directory yet.
        await view.bell.until(lambda: self._state(id) or id not in view.doc.instances or self._is_missing(id))
        if (copy := self._state(id)) is None:
            raise MeshError(f"the state of {id} is missing on {view.member}")
        if final and not self._is_sealed(move):
            raise MeshError(f"{id} is not sealed for this move")
        root = self._dirs.state(id, copy.slot)
        if (move.id, root) not in self._senders and (lent := await self._syncs.lend(move.target, id)):
            self._senders[move.id, root] = lent
        sender = self._senders.setdefault((move.id, root), self._machine.peers.sender(root, view.account_of(id)))
        await sender.send_pass(channel, final, 0 if final else view.doc.policy.copy_rate)

    def _state(self, id: str) -> Copy | None:
        """A disk that fails may have kept it from being put in place."""
        instance, has = self._view.held.get(id), self._has()
        copy = instance and (current_copy(has, instance) or waiting_copy(has, instance))
        return copy if copy and copy.intact else None

    def _is_missing(self, id: str) -> bool:
        return self._view.doc.instances[id].missing

    def _is_sealed(self, move: Move) -> bool:
        return is_sealed(self._view.doc, self._has(), move.id)

    def _spent(self, move: Move) -> dict[str, Spent]:
        processes = self._machine.keeper.processes
        return {id: spent for id in move.instances if id in processes and (spent := processes[id].spent)}

    def _stopped_ago(self, move: Move) -> float | None:
        processes = self._machine.keeper.processes
        times = [at for id in move.instances if id in processes and (at := processes[id].stopped_at) is not None]
        return self._machine.clock.boottime() - min(times) if times else None
