"""The worker's loop: ask what to do, and run each action as a task of its own."""

import logging
from collections.abc import Callable

import trio
import trio.lowlevel

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.locks import Locks
from meshctl.agent.member.view import View
from meshctl.agent.worker.outcomes import Outcomes
from meshctl.agent.worker.performing import Performer
from meshctl.model.errors import MeshError, NewerFormat, StoreUnreachable, first_of
from meshctl.model.moves import Move, Outcome
from meshctl.sched.worker import actions as do
from meshctl.sched.worker.actions import Action, LocalState
from meshctl.sched.worker.durability import cut_short
from meshctl.sched.worker.steps import next_actions

RETRY_S = 0.5

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        view: View,
        has: Callable[[], LocalState],
        copies: Copies,
        locks: Locks,
        outcomes: Outcomes,
        performer: Performer,
    ) -> None:
        self._failures: dict[str, str] = {}  # by subject: why its last action failed
        self._undecided: dict[str, str] = {}  # by instance: the fault in deciding what to do with it
        self._view, self._has, self._copies, self._locks = view, has, copies, locks
        self._outcomes, self._performer = outcomes, performer
        self._long_tasks: dict[do.LongAction, trio.CancelScope] = {}

    @property
    def problems(self) -> dict[str, str]:
        return {subject.removesuffix(do.PREPARING): text for subject, text in self._failures.items()} | self._undecided

    async def run(self) -> None:
        view = self._view
        for outcome in cut_short(view.doc, self._has()):
            self._outcomes.add(outcome)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._copies.empty_trash)
            while True:
                change = view.bell.next_ring
                self._outcomes.keep_only(view.doc.moves)
                actions, more_are_due = self._decide()
                self._drop_the_uncalled_for(actions)
                for action in actions:
                    if self._locks.try_take(action.subjects):
                        scope = trio.CancelScope()
                        if isinstance(action, do.LongAction):
                            self._long_tasks[action] = scope
                        nursery.start_soon(self._attempt, action, scope, view.revision, name=type(action).__name__)
                if more_are_due:
                    await trio.lowlevel.checkpoint()
                else:
                    await change.wait()

    def _decide(self) -> tuple[list[Action], bool]:
        """For the live instances and a few of those at rest; and whether more of those wait their turn."""
        doc, inventory, has = self._view.doc, self._view.inventory, self._has()
        inventory.refresh(doc, has)
        ids = inventory.to_visit()
        try:
            actions, undecided = next_actions(doc, has, ids), dict[str, str]()
        except Exception:
            actions, undecided = self._decide_singly(has, ids)
        if undecided != self._undecided:
            self._undecided = undecided
            self._view.bell.ring()
        pending = {subject for action in actions for subject in action.subjects}
        return actions, inventory.visited(ids, pending, self._failures)

    def _decide_singly(self, has: LocalState, ids: list[str]) -> tuple[list[Action], dict[str, str]]:
        """A fault that concerns one instance keeps none of the others waiting. An action that comes twice runs once."""
        actions, undecided = list[Action](), {}
        for id in sorted(ids):
            try:
                actions += next_actions(self._view.doc, has, [id])
            except Exception as error:
                undecided[id] = f"internal error: {error!r}"
                if undecided[id] != self._undecided.get(id):
                    log.exception("cannot decide what to do with %s", id)
        return actions, undecided

    def _drop_the_uncalled_for(self, actions: list[Action]) -> None:
        for action, scope in self._long_tasks.items():
            if action not in actions:
                scope.cancel()
        if solved := self._failures.keys() - {subject for action in actions for subject in action.subjects}:
            self._failures = {id: problem for id, problem in self._failures.items() if id not in solved}
            self._view.bell.ring()

    async def _attempt(self, action: Action, scope: trio.CancelScope, revision: int) -> None:
        try:
            with scope:
                await self._performer.perform(action, revision)
        except* NewerFormat:
            raise
        except* Exception as errors:  # a group, when a peer gave up just as the action was cancelled
            await self._failed(action, first_of(errors))
        finally:
            if isinstance(action, do.LongAction):
                del self._long_tasks[action]
            self._locks.release(action.subjects)
        if isinstance(action, do.Discard):
            await self._copies.empty_trash()

    async def _failed(self, action: Action, error: BaseException) -> None:
        """A fault in our own code fails its action like any other, and the member's other programs are tended."""
        subject, is_foreseen = action.subjects[0], isinstance(error, MeshError | OSError)
        text = str(error) if is_foreseen else f"internal error: {error!r}"
        is_news = self._failures.get(subject) != text
        if is_news and not is_foreseen:
            log.error("%s: %s failed", subject, type(action).__name__, exc_info=error)
        if move := self._move_that_needs(action):
            by_source = isinstance(error, MeshError) and error.by_peer
            self._outcomes.add(Outcome(move.id, self._view.member, "failed", move.programs, text, by_source=by_source))
        elif is_news and not isinstance(error, StoreUnreachable):
            log.warning("%s: %s", subject, text)
            self._failures = self._failures | {subject: text}
            self._view.bell.ring()
        if not isinstance(action, do.OnMove):
            await trio.sleep(RETRY_S)

    def _move_that_needs(self, action: Action) -> Move | None:
        if isinstance(action, do.OnMove):
            return action.move
        if (move := self._view.doc.move_of.get(action.subjects[0])) is None:
            return None
        # With the first there is nothing to serve, and with the second nothing to start on.
        return move if isinstance(action, do.Install if move.phase == "starting" else do.Create) else None
