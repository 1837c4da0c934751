"""A real keeper in a temporary directory, and ways to watch its programs from outside."""

import contextlib
import os

import trio

from meshctl.base.clock import boottime
from meshctl.model.process import Launch
from meshctl.runtime.logs import log_path
from tests.support.processes import until

PATIENCE_S = 20

# Leaves a helper that has its own session, no parent and no environment; then prints "up".
DETACH = "(setsid env -i sh -c 'echo $$ > helper; echo up; exec sleep 300' &)"
TICK = "while :; do echo >> ticks; sleep 0.01; done"


class Rig:
    def __init__(self, folder):
        self.data_dir = folder / ("deep" * 30)  # too long for a socket's path
        self.cwd = folder / "state"
        self.cwd.mkdir()
        self.keeper = None

    def launch(self, command, **fields):
        command = ("sh", "-c", command) if isinstance(command, str) else tuple(command)
        defaults = {"id": "p:0", "lineage": "l", "epoch": 1, "generation": 1, "env": {}, "cwd": str(self.cwd)}
        return Launch(command=command, **defaults | fields)

    async def start(self, command, **fields):
        launch = self.launch(command, **fields)
        await self.keeper.start(launch)

        def begun():  # on a loaded machine, the keeper's client may not wait as long as the exec takes
            process = self.keeper.processes[launch.id]
            return (process.pid or process.frozen or process.state != "starting") and process

        return await until(begun)

    @property
    def process(self):
        return self.keeper.processes["p:0"]

    @property
    def log(self):
        return self.read(log_path(self.data_dir, "p:0"))

    def read(self, name):
        with contextlib.suppress(FileNotFoundError):
            return (self.cwd / name).read_text()
        return ""

    async def reaches(self, state):
        await until(lambda: self.process.state == state)
        return self.process

    async def says(self, text):
        await until(lambda: text in self.log)

    async def helper(self):
        return int(await until(lambda: self.read("helper")))

    async def confirm(self, epoch=1):
        await self.keeper.confirm({"p:0": epoch}, boottime())

    async def ticks(self):
        before = self.read("ticks")
        await until(lambda: self.read("ticks") != before)

    async def falls_silent(self):
        """Returns once a program that ticks every 10 ms has not done so for 20 times as long."""
        with trio.fail_after(PATIENCE_S):
            before = None
            while before != (before := self.read("ticks")):  # noqa: ASYNC110
                await trio.sleep(0.2)

    async def replace_keeper(self, number):
        old = self.keeper.pid
        os.kill(old, number)
        await until(lambda: self.keeper.pid != old)
