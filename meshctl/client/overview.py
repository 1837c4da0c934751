"""The whole mesh, again and again, from one watch."""

import time
from collections.abc import Callable
from typing import NoReturn

import trio

from meshctl.client.sched_status import sched_status_of
from meshctl.client.status import status_of
from meshctl.client.values import SchedStatus, Status, Value
from meshctl.client.waiting import watching
from meshctl.model.document import Document
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.notes import Note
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
        unreachable = None
        while True:
            each(_overview(mesh, watch.doc, pulse, unreachable))
            with trio.move_on_after(every_s):
                while True:
                    await watch.advance()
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


def _overview(mesh: MeshStore, doc: Document, pulse: _Pulse, unreachable: str | None) -> Overview:
    uses = {name: load.use for name, load in doc.loads.items() if doc.is_up(name)}
    return Overview(
        time=pulse.time,
        unreachable=unreachable,
        status=status_of(doc, mesh.store.name, mesh.mesh, pulse.time),
        sched=sched_status_of(doc, pulse.time),
        member_use={
            name: InUse(round(sum(each.cpu for each in use.values()), 3), sum(each.mem for each in use.values()))
            for name, use in uses.items()
        },
        instance_use={
            id: InUse(each.cpu, each.mem)
            for name, use in uses.items()
            for id, each in use.items()
            if id in doc.held_by(name)
        },
        notes=pulse.notes,
    )
