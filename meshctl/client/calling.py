"""Calling members, with a ticket."""

import math
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Self

import trio

from meshctl.model.copies import Copy
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError, StoreUnreachable
from meshctl.model.leading import Leader
from meshctl.model.members import Alive, Member
from meshctl.model.moves import Ticket
from meshctl.model.programs import Instance, Program, ProgramHistory
from meshctl.model.standbys import Standby
from meshctl.peer.channel import Channel, dial
from meshctl.peer.identity import digest
from meshctl.sched.commands import operators
from meshctl.sched.placement.survivors import describe_copy
from meshctl.sched.standbys.ages import newest_standby
from meshctl.store.interface import DEADLINE_S, MAX_TXN_OPS
from meshctl.store.mesh import MeshStore

# A ticket is shown once, at the start of a call.
TICKET_S = 60.0
# A program that was applied a moment ago has no holder yet.
PLACEMENT_WAIT_S = 5.0


class Holder(NamedTuple):
    id: str  # of the instance
    channel: Channel
    secret: bytes  # for the call that opens the channel
    is_standby: bool = False


class Tickets:
    """One ticket serves many calls, as every member hears of each that is written."""

    def __init__(self, mesh: MeshStore) -> None:
        self._mesh, self._renewing = mesh, trio.Lock()
        self._secret, self._lease, self._renew_at = b"", 0, -math.inf

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with trio.move_on_after(1, shield=True), suppress(MeshError):
            if self._lease:
                await self._mesh.store.revoke(self._lease)

    async def secret(self) -> bytes:
        async with self._renewing:
            if trio.current_time() >= self._renew_at:
                try:
                    await self._renew()
                except StoreUnreachable:
                    if not self._secret:
                        raise
                    # A member that has lost the store too still knows the last one.
                    self._renew_at = trio.current_time() + DEADLINE_S
            return self._secret

    async def _renew(self) -> None:
        secret, self._lease = secrets.token_bytes(32), await self._mesh.store.grant(TICKET_S)
        ticket = Ticket(digest(secret), self._mesh.login.name if self._mesh.login else None)
        await self._mesh.commit(Edit(Document()).put(ticket), lease=self._lease)
        self._secret, self._renew_at = secret, trio.current_time() + TICKET_S / 2


@asynccontextmanager
async def call_holder(
    mesh: MeshStore, reference: str, or_standby: Callable[[str], object] | None = None
) -> AsyncIterator[Holder]:
    """With `or_standby`, a standby answers for a holder that is lost. That is told if its copy may be behind."""
    doc = await _once_placed(mesh, reference)
    instance = operators.find_instance(doc, reference)
    member, standby = operators.find_member(doc, instance.holder or ""), None
    if or_standby and (standby := await find_stand_in(mesh, doc, instance)):
        if standby[0] not in instance.synced:
            or_standby(stand_in_words(instance, reference, *standby))
        member = operators.find_member(doc, standby[0])
    if not doc.is_up(member.name):
        raise MeshError(f"{member.name}, which holds {reference}, is down")
    async with Tickets(mesh) as tickets:
        secret = await tickets.secret()
        async with dial(member.address, member.fingerprint) as channel:
            yield Holder(instance.ident, channel, secret, standby is not None)


def stand_in_words(instance: Instance, reference: str, standby: str, copy: Copy) -> str:
    lost = f"the state of {reference} is missing" if instance.missing else f"{instance.holder} is down"
    return f"{lost}, so this is {describe_copy(copy, time.time(), standby)}"


async def find_stand_in(mesh: MeshStore, doc: Document, instance: Instance) -> tuple[str, Copy] | None:
    names = (*instance.standbys, *instance.former_standbys)
    if not names or (doc.is_up(instance.holder) and not instance.missing):
        return None
    keys = [key for name in names for key in (Alive.key_of(name), Standby(name, instance.ident).key)]
    return newest_standby(await mesh.read_keys(keys[:MAX_TXN_OPS]), instance)


async def _once_placed(mesh: MeshStore, reference: str) -> Document:
    deadline = trio.current_time() + PLACEMENT_WAIT_S
    while True:
        doc = await mesh.read(Program, Instance, ProgramHistory, Member, Alive, Leader)
        program, index = operators.find_index(doc, reference)
        instance = doc.replicas_of(program.name).get(index)
        if (instance and instance.holder) or doc.leader is None or trio.current_time() > deadline:
            return doc
        await trio.sleep(0.1)
