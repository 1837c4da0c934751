"""A real keeper and a fake one, each with a program whose running can be seen from outside."""

import os
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from meshctl.base.clock import boottime
from meshctl.model.process import Launch
from meshctl.model.spec import Ready
from meshctl.runtime.client import open_keeper, stop_keeper
from tests.fakes.disk import FakeDisk
from tests.fakes.keeper import FakeKeeper, KeeperProcess
from tests.fakes.life import Life
from tests.fakes.programs import FINISHES

ID = "p:0"
# It writes until it is stopped, unless it has been given a status to finish with.
_SCRIPT = f'[ -z "${FINISHES}" ] || exit "${FINISHES}"; rm -f sick; while :; do echo >> ticks; sleep 0.01; done'
NOT_SICK = Ready(command=("test", "!", "-e", "sick"))


class Bench:
    def __init__(self, patience_s):
        self._patience_s = patience_s

    @property
    def process(self):
        return self.keeper.processes[ID]

    def launch(self, finishes=None, **fields):
        env = {} if finishes is None else {FINISHES: str(finishes)}
        return Launch(ID, "l", 1, 1, ("sh", "-c", _SCRIPT), env, self.cwd, stop_timeout=1.0, **fields)

    async def until(self, condition):
        with trio.move_on_after(self._patience_s):
            while not condition():  # noqa: ASYNC110
                await trio.sleep(0.01)
            return
        raise AssertionError(f"still waiting, with {self.keeper.processes}")

    async def reaches(self, state):
        await self.until(lambda: self.process.state == state)
        return self.process

    async def writes(self):
        before = self.written()
        await self.until(lambda: self.written() != before)

    async def falls_silent(self):
        """For twenty times as long as the program takes to write."""
        with trio.move_on_after(self._patience_s):
            before = None
            while before != (before := self.written()):  # noqa: ASYNC110
                await trio.sleep(0.2)
            return
        raise AssertionError("it goes on writing")

    async def replace_keeper(self):
        old = self.keeper.pid
        self.kill_keeper()
        await self.until(lambda: self.keeper.pid != old)


class Real(Bench):
    now = staticmethod(boottime)

    def written(self):
        return os.path.getsize(path) if os.path.exists(path := f"{self.cwd}/ticks") else 0

    def kill_keeper(self):
        os.kill(self.keeper.pid, signal.SIGKILL)

    def fall_sick(self):
        Path(self.cwd, "sick").touch()


class Fake(Bench):
    def __init__(self, time):
        super().__init__(60)
        disk, self.cwd = FakeDisk(time), "/state"
        disk.make_private_dir(self.cwd, None)
        self._folder, self._process = disk.find(self.cwd), KeeperProcess(time, disk)
        self.keeper, self.now = FakeKeeper(self._process, Life(time), lambda: None), self._process.boottime

    def written(self):
        self._process.write_in(self._folder)
        return self._folder.content

    def kill_keeper(self):
        self._process.crash(0.1)

    def fall_sick(self):
        self._process.entries[ID].fall_sick()


@asynccontextmanager
async def real_bench(folder, patience_s=30):
    bench = Real(patience_s)
    (folder / "state").mkdir()
    bench.cwd = str(folder / "state")
    try:
        async with open_keeper(folder / "data", lambda: None) as bench.keeper:
            yield bench
    finally:
        with trio.CancelScope(shield=True):
            await stop_keeper(folder / "data")
