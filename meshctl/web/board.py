"""The mesh as every viewer sees it, from one watch."""

from collections import deque
from contextlib import suppress
from typing import NoReturn

import trio

from meshctl.base.bell import Bell
from meshctl.client import AsyncClient, MeshError
from meshctl.client.overview import Overview
from meshctl.model.notes import NOTES_KEPT, Note, restored
from meshctl.web.history import History
from meshctl.web.views.frame import Frame
from meshctl.web.views.members import samples_of
from meshctl.wording.remarks import Lines

# A viewer is answered even while the store hangs, or it would take this server to be away.
_LONGEST_WAIT_S = 2.0


class Board:
    frame: Frame  # from when `follow` has started

    def __init__(self, client: AsyncClient) -> None:
        self._client, self._history, self._lines, self._bell = client, History(), Lines(), Bell()
        self._notes = deque[Note](maxlen=NOTES_KEPT)
        self._seen: Overview | None = None

    async def follow(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> NoReturn:
        def see(view: Overview) -> None:
            self._seen = view
            self._bell.ring()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._client.follow_overview, see)
            await self._publish(1)
            task_status.started()
            while True:
                await self._publish(self.frame.number + 1)

    async def frame_after(self, number: int) -> Frame:
        """At once for a viewer that lacks the latest."""
        with trio.move_on_after(_LONGEST_WAIT_S):
            await self._bell.until(lambda: self.frame.number != number)
        return self.frame

    async def _publish(self, number: int) -> None:
        while (view := self._seen) is None:
            await self._bell.next_ring.wait()
        self._seen = None
        if not view.unreachable:
            if self._history.is_due(view.time):
                self._history.record(view.time, samples_of(view))
            with suppress(MeshError):  # the next overview tells of the outage
                await self._catch_up(view.notes)
        self.frame = Frame(number, view, self._lines.of(view.status), self._history, self._notes)
        self._bell.ring()

    async def _catch_up(self, latest: tuple[Note, ...]) -> None:
        """An overview has only the latest notes. Any before those are asked for."""
        if self._notes and (not latest or latest[-1].seq < self._notes[-1].seq):  # the store was restored
            self._notes.clear()
        seq = self._notes[-1].seq if self._notes else 0
        new = [restored(note) for note in latest if note.seq > seq]
        if new and new[0].seq > seq + 1:
            new = [note for note in await self._client.notes(seq) if note.seq <= new[-1].seq]
        self._notes += new
