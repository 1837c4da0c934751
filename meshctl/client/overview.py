"""The whole mesh, again and again, from one watch."""

import time
from collections.abc import Callable
from typing import NoReturn

import trio

from meshctl.client.sched_status import sched_status_of
from meshctl.client.status_cache import StatusCache
from meshctl.client.values import SchedStatus, Status, Value
from meshctl.client.waiting import watching
from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.members import Alive, Load
from meshctl.model.notes import Note
from meshctl.model.programs import Instance
from meshctl.store.mesh import MeshStore

LATEST_NOTES = 50


class InUse(Value, frozen=True):
    """Measured, and smoothed."""

    cpu: float
    mem: int


class Overview(Value, frozen=True):
    time: float  # when the store last answered, in seconds since 1970
    unreachable: str | None  # why it does not answer now; all else is then as of `time`
    status: Status
    sched: SchedStatus
    member_use: dict[str, InUse]  # by the mesh's programs; others' load is in each member's `sensors`
    instance_use: dict[str, InUse]  # by "program:index", once it has been measured
    notes: tuple[Note, ...]  # the latest, oldest first


async def follow_overview(mesh: MeshStore, each: Callable[[Overview], object], every_s: float) -> NoReturn:
    """Calls `each` at once and then every `every_s`, until it raises. The store is needed only at the start."""
    if not every_s > 0:
        raise BadInput(f"the time between two overviews must be above 0, not {every_s}")
    pulse = _Pulse(mesh)
    await pulse.take()
    async with watching(mesh) as watch:
        unreachable, composer = None, Composer(watch.doc, mesh.store.name, mesh.mesh)
        while True:
            each(composer.overview(pulse.time, unreachable, pulse.notes))
            with trio.move_on_after(every_s):
                while True:
                    await watch.advance(composer.changed)
            try:
                await pulse.take()
                unreachable = None
            except MeshError as error:
                unreachable = str(error)


class _Pulse:
    """A watch is silent in an outage, so the store is asked one small thing: the number of its last note."""

    def __init__(self, mesh: MeshStore) -> None:
        self._mesh, self._seq = mesh, 0
        self.notes: tuple[Note, ...] = ()
        self.time = 0.0

    async def take(self) -> None:
        if (seq := await self._mesh.last_seq()) != self._seq:
            self.notes = tuple(await self._mesh.notes(max(seq - LATEST_NOTES, 0)))[-LATEST_NOTES:]
        self._seq, self.time = seq, time.time()


class Composer:
    """Makes overviews of a document that keeps changing."""

    def __init__(self, doc: Document, store: str, mesh: str) -> None:
        self._doc, self._statuses = doc, StatusCache(doc, store, mesh)
        self._member_use: dict[str, InUse] = {}
        self._instance_use: dict[str, InUse] = {}
        self._measured: dict[str, dict[str, InUse]] = {}  # what each member has added to that
        self._stale = set(doc.loads)

    def changed(self, change: Change, undo: Change) -> None:
        self._statuses.changed(change, undo)
        if change.error or undo.error:
            self._stale.update(self._doc.loads)
        for record in (change.record, undo.record):
            match record:
                case Load(name=name) | Alive(name=name) | Instance(holder=str(name)):
                    self._stale.add(name)

    def overview(self, wall: float, unreachable: str | None, notes: tuple[Note, ...]) -> Overview:
        self._renew_use()
        status, sched = self._statuses.status(wall), sched_status_of(self._doc, wall)
        return Overview(wall, unreachable, status, sched, self._member_use.copy(), self._instance_use.copy(), notes)

    def _renew_use(self) -> None:
        doc, stale, self._stale = self._doc, sorted(self._stale), set()
        for name in stale:  # first, as an instance may have gone from one of them to another
            self._member_use.pop(name, None)
            for id in self._measured.pop(name, ()):
                del self._instance_use[id]
        for name in stale:
            if doc.is_up(name) and (load := doc.loads.get(name)):
                uses, held = load.use.values(), doc.held_by(name)
                cpu, mem = sum(each.cpu for each in uses), sum(each.mem for each in uses)
                self._member_use[name] = InUse(round(cpu, 3), mem)
                self._measured[name] = {id: InUse(each.cpu, each.mem) for id, each in load.use.items() if id in held}
                self._instance_use |= self._measured[name]
