"""Running a holder's syncs: each plan in a task of its own, when it is due."""

import logging
import math
from contextlib import suppress
from functools import partial

import trio

from meshctl.agent.standby.sending import HolderSide, Parts
from meshctl.model.errors import MeshError, first_of
from meshctl.model.process import Process
from meshctl.model.programs import Program, program_of
from meshctl.model.standbys import LAST_SYNCS_S, problem_key
from meshctl.sched.standbys import syncing
from meshctl.sched.standbys.syncing import Plan
from meshctl.sched.standbys.wishes import wishes_for
from meshctl.transfer.peers import Sender

# To one standby. Each takes a connection, a thread, and memory for its snapshot.
AT_A_TIME = 4
# One failure may be no more than a restart of the standby's agent.
FAILURES_TO_TELL = 2
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 15.0
_LAST_TRIES = 3
_LOOK_AGAIN_S_A_PLAN = 0.002
_LEND_WITHIN_S = 3.0
_THINNED_WITHIN_S = 5.0

log = logging.getLogger(__name__)


class _Link:
    def __init__(self, side: HolderSide) -> None:
        self.side, self.scope, self.busy = side, trio.CancelScope(), trio.Lock()
        self.began_at = self.paid_at = self.retry_at = -math.inf
        self.failures = 0
        self.halts: set[Process] = set()  # that the last sync was after
        self.tried_halts: set[Process] = set()  # likewise, of the last try


class Syncs:
    def __init__(self, parts: Parts) -> None:
        self.problems: dict[str, str] = {}
        self._parts, self._view, self._has = parts, parts.view, parts.has
        self._links: dict[Plan, _Link] = {}
        self._turns: dict[str, trio.CapacityLimiter] = {}  # by standby

    async def run(self) -> None:
        view = self._view
        async with trio.open_nursery() as nursery:
            while True:
                await view.bell.until(lambda: self._links or view.doc.unsynced_on(view.member))
                change, plans = view.bell.next_ring, syncing.plans(view.doc, self._has())
                for plan in sorted(self._links.keys() - plans):
                    self._links.pop(plan).scope.cancel()
                    self._tell(plan, None)
                for plan in sorted(plans - self._links.keys()):
                    self._links[plan] = _Link(HolderSide(self._parts, plan))
                    nursery.start_soon(self._keep_in_sync, plan, self._links[plan], name="sync")
                await trio.sleep(_LOOK_AGAIN_S_A_PLAN * len(plans))
                await change.wait()

    async def finish(self) -> None:
        """The last syncs of a member whose programs have all stopped, in place of `run`."""
        with trio.move_on_after(LAST_SYNCS_S) as patience:
            async with trio.open_nursery() as nursery:
                for plan in sorted(syncing.plans(self._view.doc, self._has())):
                    link = self._links.setdefault(plan, _Link(HolderSide(self._parts, plan)))
                    nursery.start_soon(self._sync_last, plan, link, name="sync")
        if patience.cancelled_caught:
            log.warning("the last syncs have not ended within %g s", LAST_SYNCS_S)

    async def lend(self, standby: str, id: str) -> Sender | None:
        """For a move to the standby, which then sends only what has changed since the last sync."""
        for plan, link in list(self._links.items()):
            if plan.standby == standby and id in plan.ids:
                with trio.move_on_after(_LEND_WITHIN_S):
                    async with link.busy:
                        return link.side.senders.pop(id, None)
        return None

    async def _keep_in_sync(self, plan: Plan, link: _Link) -> None:
        if syncing.starts_from_a_bundle(self._view.doc, plan):
            link.began_at = trio.current_time()
        with link.scope:
            while True:
                await self._until_due(plan, link)
                with trio.move_on_after(_THINNED_WITHIN_S):
                    await self._view.bell.until(lambda: not syncing.awaits_thinning(self._view.doc, self._has(), plan))
                await self._sync(plan, link, urgent=self._is_urgent(plan, link))

    async def _until_due(self, plan: Plan, link: _Link) -> None:
        view = self._view
        await trio.sleep_until(link.retry_at)
        while True:
            await view.bell.until(lambda: not syncing.is_moving_there(view.doc, plan))
            every_s = wishes_for(view.doc, program_of(plan.ids[0])).sync_every
            due = max(link.paid_at, -math.inf if link.failures else link.began_at + every_s)
            if self._cannot_wait(plan, link) or trio.current_time() >= due:
                return
            with trio.move_on_at(due):
                await view.bell.until(partial(self._has_news, plan, link, self._programs_of(plan)))

    def _programs_of(self, plan: Plan) -> list[Program | None]:
        return [self._view.doc.programs.get(program_of(id)) for id in plan.writers]

    def _has_news(self, plan: Plan, link: _Link, programs: list[Program | None]) -> bool:
        return self._programs_of(plan) != programs or self._cannot_wait(plan, link)

    def _cannot_wait(self, plan: Plan, link: _Link) -> bool:
        """A last sync that keeps failing must pay its way, as it may freeze the rest of the unit each time."""
        return bool(self._halts(plan) - link.tried_halts) if link.failures else self._is_urgent(plan, link)

    def _is_urgent(self, plan: Plan, link: _Link) -> bool:
        return bool(self._halts(plan) - link.halts or syncing.at_rest(self._view.doc, plan))

    def _halts(self, plan: Plan) -> set[Process]:
        return syncing.halts_of(self._parts.machine.keeper.processes, plan)

    async def _sync_last(self, plan: Plan, link: _Link) -> None:
        for _ in range(_LAST_TRIES):
            if await self._sync(plan, link, urgent=True) or not self._view.doc.is_up(plan.standby):
                return
            await trio.sleep(_FIRST_RETRY_S)

    async def _sync(self, plan: Plan, link: _Link, *, urgent: bool) -> bool:
        view = self._view
        async with self._turns.setdefault(plan.standby, trio.CapacityLimiter(AT_A_TIME)), link.busy:
            link.began_at, link.tried_halts = trio.current_time(), self._halts(plan)
            once_synced, revision = syncing.once_synced(view.doc, plan), view.revision
            failure = await _attempt(plan, link, urgent)
        now, link.failures = trio.current_time(), link.failures + 1 if failure else 0
        cost_s = syncing.cost_of(view.doc, self._has(), plan, link.side.frozen_s, now - link.began_at)
        link.paid_at = syncing.paid_at(link.paid_at, now, cost_s)
        link.retry_at = now + min(_FIRST_RETRY_S * 2 ** min(link.failures, 16), _LONGEST_RETRY_S) * bool(failure)
        if not 0 < link.failures < FAILURES_TO_TELL:
            self._tell(plan, failure)
        if not failure and urgent:
            link.halts = link.tried_halts
        if not failure and urgent and once_synced:
            link.retry_at = now + _LONGEST_RETRY_S
            with suppress(MeshError):  # it is still at rest then, and is synced again
                await view.reach(await view.mesh.commit(once_synced) or revision + 1, _FIRST_RETRY_S)
                link.retry_at = now + _FIRST_RETRY_S
        return not failure

    def _tell(self, plan: Plan, failure: str | None) -> None:
        keys = [problem_key(id, plan.standby) for id in plan.ids]
        if failure != self.problems.get(keys[0]):
            if failure:
                log.warning("cannot sync %s to %s: %s", plan.ids[0], plan.standby, failure)
            others = {key: text for key, text in self.problems.items() if key not in keys}
            self.problems = others | (dict.fromkeys(keys, failure) if failure else {})
            self._view.bell.ring()


async def _attempt(plan: Plan, link: _Link, urgent: bool) -> str | None:
    """Returns why it failed. A fault in our own code fails this sync like any other."""
    failure = None
    try:
        await link.side.sync(urgent=urgent)
    except* (MeshError, OSError) as errors:
        failure = str(first_of(errors))
    except* Exception as errors:
        log.exception("a sync of %s failed", plan.ids[0])
        failure = f"internal error: {first_of(errors)!r}"
    return failure
