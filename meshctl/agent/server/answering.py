"""Who may call a member: the target of a live move, a holder that it stands by for, or a client with a ticket."""

from pathlib import Path

import trio

from meshctl.agent.member.view import VIEW_LAG_S, View
from meshctl.agent.server.log_calls import give_log
from meshctl.agent.server.serving import Source
from meshctl.agent.server.state_calls import StateCalls
from meshctl.agent.standby.receiving import StandbySide
from meshctl.model.errors import MeshError
from meshctl.model.moves import Ticket
from meshctl.peer.calls import Call, Fetch, GetState, ListLog, PutState, ReadLog, Sync
from meshctl.peer.channel import HANDSHAKE_S
from meshctl.peer.identity import digest
from meshctl.transfer.peers import Connection


async def answer(
    view: View, data_dir: Path, source: Source, state: StateCalls, standby: StandbySide, channel: Connection
) -> None:
    call = await channel.receive(Fetch | Sync | GetState | PutState | ListLog | ReadLog, HANDSHAKE_S)
    if isinstance(call, Fetch):
        await source.answer(channel, call)
        return
    if isinstance(call, Sync):
        await standby.answer(channel, call)
        return
    await _check_ticket(view, call)
    if isinstance(call, GetState):
        await (standby.give if call.of_standby else state.give)(channel, call.id)
    elif isinstance(call, PutState):
        await state.take(channel, call)
    else:
        await give_log(view.member, data_dir, channel, call)


async def _check_ticket(view: View, call: Call) -> None:
    """Seeing the ticket also means that this member's view is as new as the client's."""
    with trio.move_on_after(VIEW_LAG_S):
        await view.bell.until(lambda: digest(call.secret) in view.doc.table(Ticket))
        return
    raise MeshError(f"{view.member} answers only clients that have a ticket in its store")
