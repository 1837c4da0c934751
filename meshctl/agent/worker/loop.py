"""The worker's loop: ask what to do, and run each action as a task of its own."""

import logging
from functools import partial

import trio

from meshctl.agent.local import Local
from meshctl.agent.owner.yielding import act_for_owner
from meshctl.agent.worker.hooks import run_hooks
from meshctl.agent.worker.pulling import Puller
from meshctl.model.errors import MeshError, NewerFormat, StoreUnreachable, first_of
from meshctl.model.moves import Move, Outcome
from meshctl.sched.worker import actions as do
from meshctl.sched.worker.actions import Action
from meshctl.sched.worker.steps import next_actions

RETRY_S = 0.5

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, local: Local) -> None:
        self._local = local
        self._puller = Puller(local)
        self._long_tasks: dict[do.OnMove, trio.CancelScope] = {}

    async def run(self) -> None:
        local = self._local
        async with trio.open_nursery() as nursery:
            nursery.start_soon(local.empty_trash)
            while True:
                change = local.bell.next_ring
                self._forget_ended_moves()
                actions = next_actions(local.doc, local.holdings)
                self._drop_the_uncalled_for(actions)
                for action in actions:
                    if local.busy.isdisjoint(action.subjects):
                        local.busy.update(action.subjects)
                        scope = trio.CancelScope()
                        if isinstance(action, do.OnMove):
                            self._long_tasks[action] = scope
                        nursery.start_soon(self._attempt, action, scope, local.view.revision)
                await change.wait()

    def _forget_ended_moves(self) -> None:
        local, moves = self._local, self._local.doc.moves
        for id in local.outcomes.keys() - moves.keys():
            del local.outcomes[id]
        local.cleared -= {entry for entry in local.cleared if entry[0] not in moves}
        self._puller.keep_only(moves)

    def _drop_the_uncalled_for(self, actions: list[Action]) -> None:
        for action, scope in self._long_tasks.items():
            if action not in actions:
                scope.cancel()
        local = self._local
        if solved := local.problems.keys() - {subject for action in actions for subject in action.subjects}:
            local.problems = {id: problem for id, problem in local.problems.items() if id not in solved}
            local.bell.ring()

    async def _attempt(self, action: Action, scope: trio.CancelScope, revision: int) -> None:
        local = self._local
        try:
            with scope:
                await self._perform(action, revision)
        except* NewerFormat:
            raise
        except* (MeshError, OSError) as errors:  # a group, when a peer gave up just as the action was cancelled
            await self._failed(action, first_of(errors))
        finally:
            if isinstance(action, do.OnMove):
                del self._long_tasks[action]
            local.busy.difference_update(action.subjects)
            local.bell.ring()
        if isinstance(action, do.Discard):
            await local.empty_trash()

    async def _failed(self, action: Action, error: BaseException) -> None:
        local, subject = self._local, action.subjects[0]
        if move := self._move_that_needs(action):
            local.find(Outcome(move.id, local.name, "failed", move.programs, str(error)))
        elif not isinstance(error, StoreUnreachable) and local.problems.get(subject) != str(error):
            log.warning("%s: %s", subject, error)
            local.problems = local.problems | {subject: str(error)}
            local.bell.ring()
        if not isinstance(action, do.OnMove):
            await trio.sleep(RETRY_S)

    def _move_that_needs(self, action: Action) -> Move | None:
        if isinstance(action, do.OnMove):
            return action.move
        return self._local.doc.moves.get(action.move) if isinstance(action, do.Seal) else None

    async def _perform(self, action: Action, revision: int) -> None:
        local = self._local
        match action:
            case do.Write(edit=edit):
                committed = await local.mesh.commit(edit)
                await (local.view.reach(committed) if committed else local.view.reach(revision + 1, RETRY_S))
            case do.Pull(move):
                await self._puller.pull(move)
            case do.RunHooks(move):
                await run_hooks(local, move)
            case do.ForOwner():
                await act_for_owner(local, action)
            case do.Start() | do.Stop() | do.Kill() | do.Forget() | do.SetFence() | do.SetCores():
                await self._tell_keeper(action)
            case do.OnInstance(id):
                await local.on_shelf(id, partial(self._change_shelf, action))

    async def _tell_keeper(self, action: do.OnInstance) -> None:
        keeper, bell = self._local.keeper, self._local.bell
        match action:
            case do.Start(launch=launch):
                await keeper.start(launch)
            case do.Stop(id):
                await keeper.stop(id)
            case do.Kill(id):
                await keeper.kill(id)
                with trio.move_on_after(RETRY_S):
                    await bell.until(lambda: id not in keeper.processes or keeper.processes[id].over)
            case do.Forget(id):
                await keeper.forget(id)
            case do.SetFence(id, fence_s):
                await keeper.set_fence(id, fence_s)
            case do.SetCores(id, cores):
                await keeper.set_cores(id, cores)

    def _change_shelf(self, action: do.OnInstance) -> None:
        shelf = self._local.shelf
        match action:
            case do.Create(id, lineage, epoch, user):
                shelf.create(id, lineage, epoch, user)
            case do.Adopt(id, slot, lineage, epoch):
                shelf.adopt(id, slot, lineage, epoch)
            case do.Install(id):
                shelf.install(id)
            case do.Seal(id, move):
                shelf.seal(id, move)
            case do.Unseal(id):
                shelf.unseal(id)
            case do.Supersede(id):
                shelf.supersede(id)
            case do.Discard(id, slot):
                shelf.discard(id, slot)
