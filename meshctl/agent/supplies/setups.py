"""Running a program's `setup`, once for all that have the same.

setups/NAME/made/     MESH_SETUP_DIR
           /files/    the copy of the folder that it runs in
           /done      a mark, set once what it made is synced; its time says when that was last in use
"""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from meshctl.agent.disk.locks import Locks
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View
from meshctl.model.bundles import Supplies, names_the_folder
from meshctl.model.errors import MeshError
from meshctl.model.process import Launch, Process
from meshctl.model.programs import Instance, Program
from meshctl.sched.worker.hardware import equipped
from meshctl.sched.worker.launch import SETUP, setup_launch
from meshctl.transfer.bundles.bundle_dir import BundleDir
from meshctl.transfer.bundles.seeding import seed

_LOOK_EVERY_S = 1.0
_KILLED_WITHIN_S = 2.0


class SetupFailed(MeshError):
    def __init__(self, process: Process) -> None:
        self.process = replace(process, reason=f"its setup has failed: {process.why}", last_output=None)
        super().__init__(self.process.reason)


class Setups:
    def __init__(self, view: View, machine: Machine, locks: Locks, bundles: BundleDir, data_dir: str) -> None:
        self._view, self._locks, self._bundles, self._root = view, locks, bundles, f"{data_dir}/setups"
        self._keeper, self._disk, self._clock = machine.keeper, machine.disk, machine.clock

    def dir_of(self, name: str) -> str:
        return f"{self._root}/{name}/made"

    def is_done(self, setup_dir: str) -> bool:
        return bool(self._disk.read_mark(f"{os.path.dirname(setup_dir)}/done")) and self._disk.is_dir(setup_dir)

    async def obtain(
        self, name: str, supplies: Supplies, program: Program, instance: Instance, on_progress: Callable[[], None]
    ) -> None:
        """Its output goes to the log of this instance."""
        made, files = self.dir_of(name), f"{self._root}/{name}/files"
        doc = self._view.doc
        launch = equipped(setup_launch(doc.with_env(program), instance, name, made, files), doc, instance)
        await self._wait(lambda: launch.id not in self._locks.taken, launch.id, on_progress)
        async with self._locks.locked(launch.id):
            if self.is_done(made):
                return
            await self._end(launch.id)  # an earlier agent's
            await self._clock.in_thread(partial(self._begin, name, supplies))
            try:
                await self._run(launch, on_progress)
                await self._clock.in_thread(partial(self._finish, name, supplies))
            finally:
                with trio.move_on_after(_KILLED_WITHIN_S, shield=True), suppress(MeshError):
                    await self._end(launch.id)

    async def sweep(self, used: Collection[str], grace_s: float) -> bool:
        """`used` are directories. Returns whether any setup is left."""
        for id in [id for id in self._keeper.processes if id.startswith(SETUP) and id not in self._locks.taken]:
            async with self._locks.locked(id):
                await self._end(id)
        for name in self._disk.names_in(self._root):
            if (id := f"{SETUP}{name}:0") not in self._locks.taken:
                async with self._locks.locked(id):
                    await self._clock.in_thread(partial(self._age, name, self.dir_of(name) in used, grace_s))
        return bool(self._disk.names_in(self._root))

    async def _run(self, launch: Launch, on_progress: Callable[[], None]) -> None:
        await self._keeper.start(launch)
        await self._wait(lambda: launch.id not in self._keeper.running, launch.id, on_progress)
        process = self._keeper.processes.get(launch.id)
        if process and process.state == "failed":
            raise SetupFailed(process)
        if not (process and process.state == "done"):
            raise MeshError("its setup was stopped")

    async def _wait(self, condition: Callable[[], bool], id: str, on_progress: Callable[[], None]) -> None:
        """A setup makes progress for as long as it uses the CPU."""
        cpu_s = None
        while True:
            with trio.move_on_after(_LOOK_EVERY_S):
                return await self._view.bell.until(condition)
            usage = (await self._keeper.usage()).get(id)
            if usage is None or usage.cpu_s != cpu_s:
                cpu_s = usage and usage.cpu_s
                on_progress()

    async def _end(self, id: str) -> None:
        if id in self._keeper.running:
            await self._keeper.kill(id)
            await self._view.bell.until(lambda: id not in self._keeper.running)
        if id in self._keeper.processes:
            await self._keeper.forget(id)

    def _begin(self, name: str, supplies: Supplies) -> None:
        self._delete(name)
        self._disk.make_dirs(f"{self._root}/{name}")
        for part in ("made", "files"):
            self._disk.make_private_dir(f"{self._root}/{name}/{part}", supplies.user)
        if supplies.bundle:
            seed(Path(self._root, name, "files"), supplies.bundle, self._bundles)

    def _finish(self, name: str, supplies: Supplies) -> None:
        if not names_the_folder(supplies):  # otherwise it may refer to it, as after `pip install -e .`
            self._disk.remove(f"{self._root}/{name}/files")
        self._disk.sync_tree(self.dir_of(name))
        self._disk.mark(f"{self._root}/{name}/done", "yes")

    def _age(self, name: str, is_used: bool, grace_s: float) -> None:
        mark = f"{self._root}/{name}/done"
        is_done = self._disk.read_mark(mark)
        if is_used and is_done:
            os.utime(mark, follow_symlinks=False)
        elif not is_done or self._disk.marked_at(mark) < time.time() - grace_s:
            self._delete(name)

    def _delete(self, name: str) -> None:
        if self._disk.read_mark(mark := f"{self._root}/{name}/done"):
            self._disk.unmark(mark)
        self._disk.remove(f"{self._root}/{name}")
