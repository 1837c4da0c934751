"""Calling the member that holds an instance."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import trio

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError
from meshctl.model.leading import Leader
from meshctl.model.members import Alive, Member
from meshctl.model.moves import Ticket
from meshctl.model.programs import Instance, Program, Track
from meshctl.sched import operators
from meshctl.store.mesh import MeshStore
from meshctl.transfer.channel import Channel, dial
from meshctl.transfer.identity import digest

# A ticket is shown once, at the start of a call.
TICKET_S = 60.0
# A program that was applied a moment ago has no holder yet.
PLACEMENT_WAIT_S = 5.0


class Holder(NamedTuple):
    id: str  # of the instance
    channel: Channel
    secret: bytes  # for the call that opens the channel


@asynccontextmanager
async def call_holder(mesh: MeshStore, reference: str) -> AsyncIterator[Holder]:
    doc = await _once_placed(mesh, reference)
    instance = operators.find_instance(doc, reference)
    member = operators.find_member(doc, instance.holder or "")
    if not doc.is_up(member.name):
        raise MeshError(f"{member.name}, which holds {reference}, is down")
    secret, lease = secrets.token_bytes(32), await mesh.store.grant(TICKET_S)
    try:
        await mesh.commit(Edit(doc).put(Ticket(digest(secret))), lease=lease)
        async with dial(member.address, member.fingerprint) as channel:
            yield Holder(instance.ident, channel, secret)
    finally:
        with trio.move_on_after(1, shield=True), suppress(MeshError):
            await mesh.store.revoke(lease)


async def _once_placed(mesh: MeshStore, reference: str) -> Document:
    deadline = trio.current_time() + PLACEMENT_WAIT_S
    while True:
        doc = await mesh.read(Program, Instance, Track, Member, Alive, Leader)
        program, index = operators.find_index(doc, reference)
        instance = doc.replicas_of(program.name).get(index)
        if (instance and instance.holder) or doc.leader is None or trio.current_time() > deadline:
            return doc
        await trio.sleep(0.1)
