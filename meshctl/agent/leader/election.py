"""Campaigning. Whoever creates the leader's key leads for as long as that key lives."""

import logging

import trio

from meshctl.agent.leader.faults import Faults
from meshctl.agent.leader.loop import LeaderLoop, OnTick
from meshctl.agent.machine import Clock
from meshctl.agent.member.session import Session
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.model.edit import Edit
from meshctl.model.leading import Leader, SchedulerFault

# How long a member whose scheduler cannot run leaves the lead to the others.
STAND_ASIDE_S = 10.0
_KEY = Leader.key_of()

log = logging.getLogger(__name__)


class Election:
    def __init__(self, view: View, clock: Clock, on_tick: OnTick) -> None:
        self._view, self._clock, self._on_tick = view, clock, on_tick
        self._faults = Faults(view.member)

    async def campaign(self, session: Session) -> None:
        view, doc, retry = self._view, self._view.doc, Retry("campaign for leader")
        while True:
            await view.bell.until(lambda: doc.leader is None or doc.leader.session == session.id)
            if doc.leader:
                await self._lead(doc.revision_of(_KEY))  # it is written once, so this revision created it
                continue
            async with retry:
                seen = view.revision
                # A key that cannot be read names nobody, and would outlive every election.
                edit = Edit(doc).delete(_KEY) if _KEY in doc.entries else Edit(doc).put(Leader(view.member, session.id))
                won = await view.mesh.commit(edit, lease=session.lease)
                await view.reach(won or seen + 1, timeout_s=1)

    async def _lead(self, elected_at: int) -> None:
        view = self._view
        log.info("%s leads the mesh", view.member)
        async with trio.open_nursery() as nursery:

            async def end_with_key() -> None:
                await view.bell.until(lambda: view.doc.revision_of(_KEY) != elected_at)
                nursery.cancel_scope.cancel()

            nursery.start_soon(end_with_key)
            await LeaderLoop(view, self._clock, elected_at, self._faults, self._on_tick).run()
            nursery.cancel_scope.cancel()
        if view.doc.revision_of(_KEY) == elected_at:
            await self._resign(elected_at)
        log.info("%s no longer leads", view.member)

    async def _resign(self, elected_at: int) -> None:
        """The fault may lie with this machine, and then another member can lead."""
        mesh, retry = self._view.mesh, Retry("give up the lead")
        while True:
            async with retry:
                edit = self._faults.edit(await mesh.read(SchedulerFault)).drop(_KEY)
                await mesh.commit(edit, created={_KEY: elected_at})
                break
        await trio.sleep(STAND_ASIDE_S)
