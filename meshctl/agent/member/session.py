"""Being a member: joining, keeping the lease, and joining again when it is lost."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import trio

from meshctl import __version__
from meshctl.agent.machine import Machine
from meshctl.agent.retry import Refused, Retry
from meshctl.model import capabilities
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError
from meshctl.model.leading import Control, Leader
from meshctl.model.members import Alive, Load, Member, Release, Report
from meshctl.runtime.interface import Keeper
from meshctl.store.mesh import MeshStore

REFRESHES_A_LEASE = 3


class Session(NamedTuple):
    id: str
    lease: int
    lease_s: float
    release: Release  # as it was published
    report: Report  # likewise
    revision: int = 0  # at which it joined


async def join(
    mesh: MeshStore, machine: Machine, member: Member, report_after: Callable[[Report | None], Report]
) -> Session:
    """One transaction registers the member, its liveness, what it can do, and what it has.

    `report_after` makes the report, given the one that is stored.
    """
    boot = machine.clock.boot_id()
    keys = [kind.key_of(member.name) for kind in (Member, Alive, Report)] + [Control.key_of(), Leader.key_of()]
    began = trio.current_time()
    while True:
        doc = await mesh.read_keys(keys)
        _check_identity(doc, member)
        if (alive := doc.alive.get(member.name)) and alive.boot != boot:
            # Either this machine has just rebooted, or the data directory was copied to another.
            if trio.current_time() - began > 2 * doc.policy.lease + 1:
                raise Refused(f"member {member.name} is running on another machine, with a copy of this data directory")
            await trio.sleep(0.25)
            continue
        lease, release = await mesh.store.grant(doc.policy.lease), _release(member.name, machine.keeper)
        report = report_after(doc.reports.get(member.name))
        session = Session(secrets.token_hex(8), lease, doc.policy.lease, release, report)
        edit = Edit(doc).put(
            member, Alive(member.name, session.id, boot, machine.network, knows_leftovers_in=session.id)
        )
        edit.overwrite(release).overwrite(report)
        if not doc.is_up(member.name):
            edit.drop(Load.key_of(member.name))  # it takes no work on figures from before it was down
        if doc.leader and doc.leader.name == member.name:
            edit.delete(doc.leader.key)  # an earlier session's: nobody need wait for its lease
        if revision := await mesh.commit(edit, lease=session.lease):
            return session._replace(revision=revision)


def _release(member: str, keeper: Keeper) -> Release:
    return Release(member, __version__, keeper.version, (*capabilities.OF_AGENT, *keeper.capabilities))


def _check_identity(doc: Document, member: Member) -> None:
    known = doc.members.get(member.name)
    if known and known.id != member.id:
        raise Refused(
            f"the mesh has another member named {member.name}, whose data directory is {known.data_dir}: use that "
            f"directory or another --name, or, if it is gone for good, `meshctl member forget {member.name}`"
        )


def is_current(doc: Document, member: str, session: Session, keeper: Keeper) -> bool:
    """A new lease, or a keeper of another version, takes a new join."""
    alive = doc.alive.get(member)
    as_joined = doc.policy.lease == session.lease_s and _release(member, keeper) == session.release
    return alive is not None and alive.session == session.id and as_joined


async def keep_lease(mesh: MeshStore, session: Session) -> None:
    """Returns when the lease is dead. An outage is waited out: the lease may outlast it."""
    retry = Retry("renew the lease")
    due = trio.current_time() + session.lease_s / REFRESHES_A_LEASE
    while True:
        await trio.sleep_until(due)
        async with retry:
            began = trio.current_time()
            if not await mesh.store.refresh(session.lease):
                return
            due = began + session.lease_s / REFRESHES_A_LEASE


async def leave(mesh: MeshStore, session: Session, *, for_good: bool) -> None:
    """Hands over the lead at once. Unless it is `for_good`, the member counts as up until its lease runs out, so
    that restarting an agent replaces nothing."""
    with trio.move_on_after(2, shield=True), suppress(MeshError):
        if for_good:
            await mesh.store.revoke(session.lease)
            return
        doc = await mesh.read_keys([Leader.key_of()])
        if doc.leader and doc.leader.session == session.id:
            await mesh.commit(Edit(doc).delete(doc.leader.key))
