"""Being a member: joining, keeping the lease, and joining again when it is lost."""

import logging
import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import trio
from msgspec.structs import replace

from meshctl import __version__
from meshctl.agent.machine import Machine
from meshctl.agent.member.bookmark import Bookmark
from meshctl.agent.member.view import View
from meshctl.agent.retry import Displaced, Refused, Retry
from meshctl.model import capabilities
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError
from meshctl.model.leading import CatchUp, Control, Leader
from meshctl.model.members import Alive, Load, Member, Release, Report, Site
from meshctl.model.programs import Instance
from meshctl.model.roles import Grant
from meshctl.runtime.interface import Keeper
from meshctl.sched.members import sites
from meshctl.sched.worker import behind
from meshctl.sched.worker.trust import labels_of
from meshctl.store.mesh import MeshStore

REFRESHES_A_LEASE = 3

log = logging.getLogger(__name__)


class Session(NamedTuple):
    id: str
    lease: int
    lease_s: float
    release: Release  # as it was published
    report: Report  # likewise
    revision: int = 0  # at which it joined
    found_behind: bool = False  # whether its join said that the store is behind
    given_labels: dict[str, str] | None = None  # by an admin, as of its join


async def join(
    view: View, machine: Machine, member: Member, bookmark: Bookmark, report_after: Callable[[Report | None], Report]
) -> Session:
    """One transaction registers the member, its liveness, what it can do, what it has, and that the store is behind.

    `report_after` makes the report, given the one that is stored.
    """
    mesh, name = view.mesh, member.name
    while True:
        doc = await _read_when_free(mesh, machine, member)
        await _check_site(mesh, doc, member, machine.site, bookmark)
        is_behind = view.store_is_behind or behind.has_lost_writes(doc, name, bookmark.revision)
        lease, release = await mesh.store.grant(doc.policy.lease), _release(name, machine.keeper)
        report = report_after(doc.reports.get(name))
        session = Session(secrets.token_hex(8), lease, doc.policy.lease, release, report, found_behind=is_behind)
        session = session._replace(given_labels=_given_labels(doc, name))
        alive = Alive(name, session.id, machine.clock.boot_id(), machine.network, knows_leftovers_in=session.id)
        labelled = replace(member, labels=labels_of(doc, member))
        edit = Edit(doc).put(labelled, alive, machine.site).overwrite(release).overwrite(report)
        if not doc.is_up(name):
            edit.drop(Load.key_of(name))  # it takes no work on figures from before it was down
        if doc.leader and doc.leader.name == name:
            edit.delete(doc.leader.key)  # an earlier session's: nobody need wait for its lease
        if is_behind or behind.may_end_a_doubt(doc, name):
            edit.expect(CatchUp.key_of())
            if not behind.is_awaited(doc, name):
                edit.put(behind.opened(doc, name, machine.clock.wall()))
        if revision := await mesh.commit(edit, lease=session.lease):
            bookmark.move_to(revision)
            if ignored := sorted(member.labels.keys() - labelled.labels.keys()):
                log.warning("only an admin gives labels in this mesh, so these are ignored: %s", ", ".join(ignored))
            return session._replace(revision=revision)


async def _read_when_free(mesh: MeshStore, machine: Machine, member: Member) -> Document:
    """The member's records, once no agent of another boot or site is alive under its name."""
    keys = [kind.key_of(member.name) for kind in (Member, Alive, Report, Site, Grant)]
    keys += [kind.key_of() for kind in (Control, Leader, CatchUp)]
    first_seen = math.inf
    while True:
        asked_at = trio.current_time()  # and not when the answer came: this process may have been held up since
        doc = await mesh.read_keys(keys)
        _check_identity(doc, member)
        alive = doc.alive.get(member.name)
        if not alive or (alive.boot == machine.clock.boot_id() and not sites.what_differs(doc, member, machine.site)):
            return doc
        # Its lease is about to run out if this machine has just rebooted, or the directory has just been moved.
        first_seen = min(first_seen, trio.current_time())
        if asked_at - first_seen > 2 * doc.policy.lease + 1:
            where = "in another directory" if alive.boot == machine.clock.boot_id() else "on another machine"
            raise Displaced(f"member {member.name} is running {where}, with a copy of this data directory")
        await trio.sleep(0.25)


async def _check_site(mesh: MeshStore, doc: Document, member: Member, site: Site, bookmark: Bookmark) -> None:
    if (differs := sites.what_differs(doc, member, site)) is None:
        return
    name = member.name
    if at_stake := sites.what_is_at_stake(await mesh.read(Member, Site, Report, Instance), name, bookmark.revision):
        raise Displaced(
            f"this is a copy of the data directory of member {name}, which {differs}, and {at_stake}. If this copy is "
            f"to take its place, run `meshctl member accept {name}`; for a new member, use an empty --data-dir and "
            "another --name"
        )


def _release(member: str, keeper: Keeper) -> Release:
    return Release(member, __version__, keeper.version, (*capabilities.OF_AGENT, *keeper.capabilities))


def _given_labels(doc: Document, member: str) -> dict[str, str] | None:
    return doc.grants[member].labels if member in doc.grants else None


def _check_identity(doc: Document, member: Member) -> None:
    known = doc.members.get(member.name)
    if known and known.id != member.id:
        raise Refused(
            f"the mesh has another member named {member.name}, whose data directory is {known.data_dir}: use that "
            f"directory or another --name, or, if it is gone for good, `meshctl member forget {member.name}`"
        )


def is_current(view: View, session: Session, keeper: Keeper) -> bool:
    """A new lease, new labels, a keeper of another version, or a store that is behind takes a new join."""
    doc, member = view.doc, view.member
    if view.store_is_behind or behind.is_awaited(doc, member) or behind.was_passed_over(doc, member):
        return False
    alive = doc.alive.get(member)
    as_joined = doc.policy.lease == session.lease_s and _release(member, keeper) == session.release
    as_joined &= _given_labels(doc, member) == session.given_labels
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


async def leave(mesh: MeshStore, session: Session, site: Site, bookmark: Bookmark, *, for_good: bool) -> None:
    """Hands over the lead at once. Unless it is `for_good`, the member counts as up until its lease runs out, so
    that restarting an agent replaces nothing."""
    with trio.move_on_after(2, shield=True), suppress(MeshError):
        doc = await mesh.read_keys([Leader.key_of(), Alive.key_of(site.name), site.key])
        if for_good:
            alive, stopped = doc.alive.get(site.name), Edit(doc).put(replace(site, stopped=True))
            if alive and alive.session == session.id and (revision := await mesh.commit(stopped)):
                bookmark.move_to(revision)
            await mesh.store.revoke(session.lease)
        elif doc.leader and doc.leader.session == session.id:
            await mesh.commit(Edit(doc).delete(doc.leader.key))
    with trio.CancelScope(shield=True):
        await bookmark.save()
