"""Carrying out one of the worker's actions."""

from collections.abc import Callable
from functools import partial

import trio

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.member.view import View
from meshctl.agent.owner.yielding import act_for_owner
from meshctl.agent.standby.copies import StandbyCopies
from meshctl.agent.supplies.supplier import Supplier
from meshctl.agent.worker.hooks import run_hooks
from meshctl.agent.worker.obtaining import Obtainer
from meshctl.agent.worker.outcomes import Outcomes
from meshctl.agent.worker.pulling import Puller
from meshctl.model.errors import MeshError
from meshctl.model.programs import program_of
from meshctl.runtime.interface import Keeper
from meshctl.sched.worker import actions as do
from meshctl.sched.worker.actions import Action, LocalState
from meshctl.sched.worker.trust import why_not_run_on

# How long an action is given to show its effect, before it is decided again.
SETTLE_S = 0.5


class Performer:
    def __init__(
        self,
        view: View,
        has: Callable[[], LocalState],
        keeper: Keeper,
        puller: Puller,
        copies: Copies,
        outcomes: Outcomes,
        obtainer: Obtainer,
        standbys: StandbyCopies,
        supplier: Supplier,
    ) -> None:
        self._view, self._has, self._keeper, self._obtainer = view, has, keeper, obtainer
        self._copies, self._outcomes, self._puller, self._standbys = copies, outcomes, puller, standbys
        self._supplier = supplier

    async def perform(self, action: Action, revision: int) -> None:
        """`revision` is that of the view in which it was decided."""
        view = self._view
        if isinstance(action, do.Start | do.Prepare):
            self._check_may_run(action.id)
        match action:
            case do.Write(edit=edit):
                committed = await view.mesh.commit(edit)
                await (view.reach(committed) if committed else view.reach(revision + 1, SETTLE_S))
            case do.Pull(move):
                await self._puller.pull(move)
            case do.RunHooks(move):
                if refusal := await run_hooks(view.doc, self._has(), self._keeper, move):
                    self._outcomes.add(refusal)
                else:
                    self._outcomes.cleared.add((move.id, move.phase))
            case do.ObtainImage():
                await self._obtainer.obtain_patiently(action)
            case do.Prepare():
                await self._supplier.prepare(action)
            case do.ForOwner():
                await act_for_owner(self._keeper, action)
            case do.Start() | do.Stop() | do.Kill() | do.Forget() | do.SetFence() | do.SetCores():
                await self._tell_keeper(action)
            case do.OnInstance():
                await self._tell_disk(action)

    def _check_may_run(self, id: str) -> None:
        if why := why_not_run_on(self._view.doc, program_of(id), self._view.member):
            raise MeshError(why)

    async def _tell_disk(self, action: do.OnInstance) -> None:
        copies = self._copies
        match action:
            case do.Seal(id, move):
                await copies.seal(id, move)
            case do.Unseal(id):
                await copies.unseal(id)
            case do.Sync(id, process):
                await copies.sync(id, process)
            case do.TakeUpStandby(id):
                await self._standbys.take_up(id)
            case do.Keep(id, move):
                await copies.keep(id, move)
                await self._tell_keeper(do.Forget(id))
            case do.Thin(id, for_the_next):
                await self._supplier.thin(id, for_the_next=for_the_next)
                await self._tell_keeper(do.Forget(id))
            case _:
                await copies.change(action.id, partial(_change_disk, copies.dirs, action))

    async def _tell_keeper(self, action: do.OnInstance) -> None:
        keeper = self._keeper
        match action:
            case do.Start(id, launch, former_user):
                if launch.user or former_user:
                    await self._copies.change(id, partial(self._copies.dirs.hand_over, id, launch.user, former_user))
                await self._supplier.seed(action)
                self._obtainer.use_up(id)
                await keeper.start(launch)
            case do.Stop(id, for_good):
                await keeper.stop(id, for_good=for_good)
            case do.Kill(id):
                await keeper.kill(id)
                with trio.move_on_after(SETTLE_S):
                    await self._view.bell.until(lambda: id not in keeper.processes or keeper.processes[id].over)
            case do.Forget(id):
                await keeper.forget(id)
                self._copies.synced.pop(id, None)
            case do.SetFence(id, fence_s):
                await keeper.set_fence(id, fence_s)
            case do.SetCores(id, cores):
                await keeper.set_cores(id, cores)


def _change_disk(dirs: StateDirs, action: do.OnInstance) -> None:
    match action:
        case do.Create(id, lineage, epoch, user):
            dirs.create(id, lineage, epoch, user)
        case do.Adopt(id, slot, lineage, epoch):
            dirs.adopt(id, slot, lineage, epoch)
        case do.Install(id):
            dirs.install(id)
        case do.Supersede(id):
            dirs.supersede(id)
        case do.Discard(id, slot):
            dirs.discard(id, slot)
