"""Who may call a member: the target of a live move, or a client that could write a ticket to the store."""

import trio

from meshctl.agent.local import Local
from meshctl.agent.member.view import VIEW_LAG_S
from meshctl.agent.server.log_calls import give_log
from meshctl.agent.server.serving import Source
from meshctl.agent.server.state_calls import give_state, take_state
from meshctl.model.errors import MeshError
from meshctl.model.moves import Ticket
from meshctl.peer.calls import Call, Fetch, GetState, ListLog, PutState, ReadLog
from meshctl.peer.channel import HANDSHAKE_S, Channel
from meshctl.peer.identity import digest


async def answer(local: Local, source: Source, channel: Channel) -> None:
    call = await channel.receive(Fetch | GetState | PutState | ListLog | ReadLog, HANDSHAKE_S)
    if isinstance(call, Fetch):
        await source.answer(channel, call)
        return
    await _check_ticket(local, call)
    if isinstance(call, GetState):
        await give_state(local, channel, call.id)
    elif isinstance(call, PutState):
        await take_state(local, channel, call)
    else:
        await give_log(local, channel, call)


async def _check_ticket(local: Local, call: Call) -> None:
    """Seeing the ticket also means that this member's view is as new as the client's."""
    with trio.move_on_after(VIEW_LAG_S):
        await local.bell.until(lambda: digest(call.secret) in local.doc.table(Ticket))
        return
    raise MeshError(f"{local.name} answers only clients that have a ticket in its store")
