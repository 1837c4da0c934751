"""Who may call a member: the target of a live move, a holder that it stands by for, any member for a bundle, or a
client with a ticket."""

from pathlib import Path
from typing import NamedTuple

import trio

from meshctl.agent.member.view import VIEW_LAG_S, View
from meshctl.agent.server.log_calls import give_log
from meshctl.agent.server.serving import Source
from meshctl.agent.server.state_calls import StateCalls
from meshctl.agent.standby.receiving import StandbySide
from meshctl.agent.supplies.bundles import Bundles
from meshctl.model.errors import MeshError
from meshctl.model.moves import Ticket
from meshctl.peer import calls
from meshctl.peer.calls import GET_PRECOPY_PASSES, Bye, GiveState
from meshctl.peer.channel import HANDSHAKE_S
from meshctl.peer.identity import digest
from meshctl.transfer.peers import Connection

_OF_CLIENTS = calls.GetState | calls.GetStates | calls.PutState | calls.PutBundle | calls.ListLog | calls.ReadLog
_CALLS = calls.Fetch | calls.Sync | calls.GetBundle | _OF_CLIENTS


class Answerer(NamedTuple):
    view: View
    data_dir: Path
    source: Source
    state: StateCalls
    standby: StandbySide
    bundles: Bundles

    async def answer(self, channel: Connection) -> None:
        match call := await channel.receive(_CALLS, HANDSHAKE_S):
            case calls.Fetch():
                await self.source.answer(channel, call)
            case calls.Sync():
                await self.standby.answer(channel, call)
            case calls.GetBundle():
                await self.bundles.give(channel, call)
            case _:
                await self._check_ticket(call)
                await self._answer_client(channel, call)

    async def _answer_client(self, channel: Connection, call: _OF_CLIENTS) -> None:
        match call:
            case calls.GetState():
                await self._give(channel, GiveState(call.id, GET_PRECOPY_PASSES, call.of_standby), changes_only=False)
            case calls.GetStates():
                while isinstance(step := await channel.receive(GiveState | Bye), GiveState):
                    await self._give(channel, step, changes_only=call.changes_only)
            case calls.PutState():
                await self.state.take(channel, call)
            case calls.PutBundle():
                await self.bundles.take(channel, call)
            case _:
                await give_log(self.view.member, self.data_dir, channel, call)

    async def _give(self, channel: Connection, step: GiveState, *, changes_only: bool) -> None:
        giver = self.standby if step.of_standby else self.state
        await giver.give(channel, step.id, step.precopy_passes, changes_only=changes_only)

    async def _check_ticket(self, call: calls.Call) -> None:
        """Seeing the ticket also means that this member's view is as new as the client's."""
        with trio.move_on_after(VIEW_LAG_S):
            await self.view.bell.until(lambda: digest(call.secret) in self.view.doc.table(Ticket))
            return
        raise MeshError(f"{self.view.member} answers only clients that have a ticket in its store")
