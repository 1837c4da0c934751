"""The supplies that this member has at hand, and their way into a program's state."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.locks import Locks
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View
from meshctl.agent.supplies.bundles import Bundles
from meshctl.agent.supplies.setups import SetupFailed, Setups
from meshctl.model.bundles import Supplies, setup_name
from meshctl.model.errors import MeshError
from meshctl.model.process import Process, Spent
from meshctl.model.programs import Instance, Program
from meshctl.sched.worker.actions import Prepare, Start
from meshctl.transfer.bundles import seeding
from meshctl.transfer.bundles.reading import Differs

RETRY_S = 2.0
# A package index counts the tries.
SETUP_RETRY_S = 15.0
# For so long the other tasks of an array fail with the first, and do not each run the setup.
FAILURE_KEPT_S = 300.0


class Supplier:
    def __init__(self, view: View, machine: Machine, copies: Copies, locks: Locks) -> None:
        self.at_hand: dict[Supplies | None, str | None] = {}
        self.failed: dict[tuple[Supplies | None, str, int], Process] = {}
        self.bundles = Bundles(view, machine, locks, copies.dirs.data_dir)
        self.setups = Setups(view, machine, locks, self.bundles.dir, copies.dirs.data_dir)
        self._view, self._clock, self._copies = view, machine.clock, copies
        self._retry_at: dict[Prepare, float] = {}

    async def obtain(self, program: Program, instance: Instance, on_progress: Callable[[], None]) -> str | None:
        """Returns the directory of its setup."""
        if (supplies := program.supplies) is None:
            return None
        setup_dir, manifest = None, await self.bundles.obtain(supplies.bundle, on_progress) if supplies.bundle else ()
        if supplies.bundle and supplies.belongs_to:
            await self._clock.in_thread(partial(self.bundles.dir.check_user, supplies.bundle, supplies.belongs_to))
        if supplies.setup:
            name = await self._clock.in_thread(lambda: setup_name(supplies, manifest))
            try:
                await self.setups.obtain(name, supplies, program, instance, on_progress)
            except OSError as error:
                raise MeshError(f"cannot write its setup on {self._view.member}: {error.strerror}") from error
            setup_dir = self.setups.dir_of(name)
        self.at_hand[supplies] = setup_dir
        self._view.bell.ring()
        return setup_dir

    async def prepare(self, action: Prepare) -> None:
        await trio.sleep_until(self._retry_at.pop(action, 0.0))
        instance = self._view.held.get(action.id)
        program = self._view.doc.programs.get(instance.program) if instance else None
        if not (instance and program and program.generation == action.generation):
            return
        try:
            await self.obtain(program, instance, lambda: None)
        except MeshError as error:
            if isinstance(error, SetupFailed) and program.spec.fails_with_its_setup:
                self._remember(program, error.process)
                return
            now = trio.current_time()
            self._retry_at = {each: at for each, at in self._retry_at.items() if at > now}
            self._retry_at[action] = now + (SETUP_RETRY_S if isinstance(error, SetupFailed) else RETRY_S)
            raise

    async def seed(self, start: Start) -> None:
        """What has been damaged or deleted since it was obtained is obtained again."""
        id, bundle, setup_dir = start.id, start.bundle, start.launch.setup_dir
        try:
            if setup_dir and not self.setups.is_done(setup_dir):
                raise Differs("what its setup made is gone")
            if bundle:
                state = Path(self._copies.dirs.state(id))
                await self._copies.change(id, lambda: seeding.seed(state, bundle, self.bundles.dir))
        except Differs:
            self.at_hand.clear()
            raise

    async def thin(self, id: str, *, for_the_next: bool) -> None:
        """It only saves room."""
        state, spares = Path(self._copies.dirs.state(id)), self.bundles.dir.spares if for_the_next else None
        with suppress(MeshError):
            await self._copies.change(id, lambda: seeding.thin(state, spares))

    def forget_what_is_past(self) -> None:
        used, since = self._view.doc.supplies, self._clock.boottime() - FAILURE_KEPT_S
        self.at_hand = {supplies: setup_dir for supplies, setup_dir in self.at_hand.items() if supplies in used}
        self.failed = {key: each for key, each in self.failed.items() if (each.stopped_at or 0) > since}

    def _remember(self, program: Program, setup: Process) -> None:
        """It counts as a quick failure, however long it took."""
        key = program.supplies, program.lineage, program.generation
        self.failed[key] = replace(setup, spent=Spent(program.generation), setup_dir=None)
        self._view.bell.ring()
