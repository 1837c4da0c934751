"""Who may call a member: the target of a live move, a holder that it stands by for, any member for a bundle, or a
client with a ticket."""

from pathlib import Path
from typing import NamedTuple

import trio
from msgspec.structs import replace

from meshctl.agent.member.view import VIEW_LAG_S, View
from meshctl.agent.server.log_calls import give_log
from meshctl.agent.server.serving import Source
from meshctl.agent.server.state_calls import StateCalls
from meshctl.agent.standby.receiving import StandbySide
from meshctl.agent.supplies.bundles import Bundles
from meshctl.model.errors import MeshError
from meshctl.model.moves import Ticket
from meshctl.model.names import split_instance
from meshctl.model.rights import check_theirs
from meshctl.model.roles import Grant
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
                await self._answer_ticket(channel, call, await self._ticket_of(call))

    async def _answer_ticket(self, channel: Connection, call: _OF_CLIENTS, ticket: Ticket) -> None:
        if ticket.by is None:
            return await self._answer_client(channel, call, None)
        grants, name = self.view.doc.grants, ticket.by

        def has_access() -> bool:
            return name in grants and not grants[name].revoked

        if not has_access():
            raise MeshError(f"{name} has no access to this mesh")
        async with self.view.only_while(has_access, f"the access of {name} has been revoked"):
            return await self._answer_client(channel, call, grants[name])

    async def _answer_client(self, channel: Connection, call: _OF_CLIENTS, caller: Grant | None) -> None:
        match call:
            case calls.GetState():
                step = GiveState(call.id, GET_PRECOPY_PASSES, call.of_standby)
                await self._give(channel, step, caller, changes_only=False)
            case calls.GetStates():
                while isinstance(asked := await channel.receive(GiveState | Bye), GiveState):
                    await self._give(channel, asked, caller, changes_only=call.changes_only)
            case calls.PutState():
                _check_theirs(caller, "writing the state of", call.id)
                await self.state.take(channel, replace(call, by=caller.name) if caller else call)
            case calls.PutBundle():
                await self.bundles.take(channel, call)
            case _:
                _check_theirs(caller, "reading the output of", call.id)
                await give_log(self.view.member, self.data_dir, channel, call)

    async def _give(self, channel: Connection, step: GiveState, caller: Grant | None, *, changes_only: bool) -> None:
        _check_theirs(caller, "reading the state of", step.id)
        giver = self.standby if step.of_standby else self.state
        await giver.give(channel, step.id, step.precopy_passes, changes_only=changes_only)

    async def _ticket_of(self, call: calls.Call) -> Ticket:
        """Seeing the ticket also means that this member's view is as new as the client's."""
        tickets, shown = self.view.doc.table(Ticket), digest(call.secret)

        def found() -> list[Ticket]:
            return [ticket for ticket in tickets.values() if ticket.secret_digest == shown]

        with trio.move_on_after(VIEW_LAG_S):
            await self.view.bell.until(found)
        if not (matching := found()):
            raise MeshError(f"{self.view.member} answers only clients that have a ticket in its store")
        # Any user can copy a digest into a ticket of their own, but only the first was written by the caller.
        return min(matching, key=lambda ticket: self.view.doc.revision_of(ticket.key))


def _check_theirs(caller: Grant | None, doing: str, id: str) -> None:
    if caller:
        check_theirs(caller.logins[0], doing, split_instance(id)[0])
