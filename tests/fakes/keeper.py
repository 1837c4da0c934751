"""The keeper: a part that outlives the agent, and one agent's connection to it."""

from contextlib import asynccontextmanager
from itertools import count

from meshctl import __version__
from meshctl.model.process import Image, Usage
from meshctl.runtime.interface import why_refused
from meshctl.runtime.keeper.wire import CAPABILITIES
from meshctl.runtime.link import KeeperError
from meshctl.runtime.terms import ANY_GUEST
from tests.fakes.memory import MemoryEntry
from tests.fakes.programs import Entry, Witness

_CALL_S = 0.01
_HOOK_ODDS = {"true": 0.0, "false": 1.0}  # of failing


class KeeperProcess:
    def __init__(self, time, disk, member="", witness=None):
        self.time, self.disk, self.witness = time, disk, witness or Witness()
        self.processes, self.entries = {}, {}
        self.confirmed = {}  # when the last read began, by id and epoch
        self.broken = set()  # programs that do not become ready here
        self.pid = 1
        self.booted_at = self.down_until = 0.0
        self.on_change = lambda: None
        self._member = member

    def boottime(self):
        return self.time.now - self.booted_at

    def changed(self, process):
        self.processes[process.id] = process
        self.time.tell(self._member, "keeps", process)
        self.on_change()

    def start(self, launch):
        self.forget(launch.id)
        entry = self.entries[launch.id] = (MemoryEntry if launch.keeps_memory else Entry)(self, launch)
        entry.witness.is_launched(launch)
        entry.advance()

    def forget(self, id):
        if (process := self.processes.get(id)) and not process.over:
            raise KeeperError(f"{id} is still {process.state}")
        self.processes.pop(id, None)
        self.entries.pop(id, None)

    def confirm(self, epochs, read_began):
        for id, epoch in epochs.items():
            self.confirmed[id, epoch] = max(self.confirmed.get((id, epoch), 0.0), read_began)
            if (entry := self.entries.get(id)) and entry.process.frozen:
                entry.advance()

    def write_in(self, folder):
        for entry in self.entries.values():
            if entry.folder is folder:
                entry.write()

    def crash(self, down_s):
        self.down_until, self.pid = self.time.now + down_s, self.pid + 1
        self.confirmed.clear()
        for entry in self.entries.values():
            entry.still_until = 0.0
            if entry.process.fence_s is not None:
                entry.die_with_keeper()
        self.on_change()

    def lose_power(self):
        """Only the results of jobs are kept."""
        self.confirmed.clear()
        for id, entry in list(self.entries.items()):
            if entry.process.state not in ("done", "failed"):
                entry.lose_power()
                self.forget(id)
        self.booted_at = self.time.now


class FakeKeeper:
    """News takes a moment to arrive, and none does while the keeper is down."""

    def __init__(self, keeper, life, on_change, terms=ANY_GUEST):
        self.terms, self.version, self.capabilities = terms, __version__, CAPABILITIES
        self.processes, self.pid = dict(keeper.processes), keeper.pid
        self._keeper, self._life, self._time, self._on_change = keeper, life, life.time, on_change
        self._news_due = False
        self._ports = count(20000)
        keeper.on_change = self._expect_news

    async def start(self, launch):
        if refusal := why_refused(self, launch):
            raise KeeperError(refusal)
        await self._call(lambda: self._keeper.start(launch))

    async def stop(self, id, *, for_good=False):
        await self._end(id, lambda entry: entry.stop(for_good=for_good))

    async def kill(self, id):
        await self._end(id, lambda entry: entry.kill())

    async def checkpoint(self, id, purpose):
        await self._life.step(self._time.about(0.3))
        obstacles = []
        await self._on_entry(
            id, lambda entry: entry.launch.keeps_memory and obstacles.append(entry.checkpoint(purpose))
        )
        if any(obstacles):
            raise KeeperError(f"no checkpoint of {id} can be taken: {obstacles[0]}")

    async def has_lost_memory(self, state):
        folder = self._keeper.disk.find(state)
        instant = folder and self._keeper.witness.instants.get(folder.content)
        return bool(instant) and not instant.is_whole

    async def why_cannot_resume(self, launch, state):
        return "it uses a library that differs here" if self._time.random() < 0.05 else None

    async def forget(self, id):
        await self._call(lambda: self._keeper.forget(id))

    async def set_fence(self, id, fence_s):
        await self._on_entry(id, lambda entry: entry.set_fence(fence_s))

    async def confirm(self, epochs, read_began):
        await self._call(lambda: self._keeper.confirm(epochs, read_began))

    async def set_cores(self, id, cores):
        await self._on_entry(id, lambda entry: entry.set(cores=cores))

    async def freeze(self, id, reason):
        await self._on_entry(id, lambda entry: entry.set_frozen(reason, True))

    async def thaw(self, id, reason):
        await self._on_entry(id, lambda entry: entry.set_frozen(reason, False))

    @asynccontextmanager
    async def frozen_for_copy(self, id):
        await self.freeze(id, "snapshot")
        try:
            yield
        finally:
            if entry := self._keeper.entries.get(id):
                entry.set_frozen("snapshot", False)

    @asynccontextmanager
    async def held_still(self, id, limit_s):
        entries = self._keeper.entries
        await self._call(lambda: None)
        while (entry := entries.get(id)) and entry.process.state == "stopping":
            await self._call(lambda: None)
        if entry:
            entry.still_until = self._time.now + limit_s
        try:
            yield
            await self._call(lambda: None)
            if entry and entry.still_until <= self._time.now:
                raise KeeperError(f"{id} did not stay still")
        finally:
            if entry:
                entry.still_until = 0.0

    @property
    def running(self):
        return {id: process for id, process in self.processes.items() if not process.over}

    async def usage(self):
        return {"": Usage(0.0, 0)} | {id: Usage(0.0, (each.pid or 0) << 20) for id, each in self.processes.items()}

    async def run_hook(self, launch, command, timeout_s):
        await self._life.step(self._time.about(0.3))
        return int(self._time.random() < _HOOK_ODDS.get(command[0], 0.1)), ""

    async def why_cannot_run(self, launch, ports):
        return why_refused(self, launch)

    async def obtain_image(self, wanted, on_progress):
        await self._life.step(self._time.about(1.0))
        return wanted if wanted.id else Image(wanted.name, id=f"id of {wanted.name}")

    def spare_port(self, taken):
        return next(port for port in self._ports if port not in taken)

    async def _end(self, id, end):
        def tell(entry):
            entry.witness.is_told_to_stop(entry.launch)
            end(entry)

        await self._on_entry(id, tell)

    async def _on_entry(self, id, command):
        await self._call(lambda: (entry := self._keeper.entries.get(id)) and command(entry))

    async def _call(self, command):
        await self._life.step(self._time.about(_CALL_S))
        while self._time.now < self._keeper.down_until:
            await self._life.step(self._keeper.down_until - self._time.now + _CALL_S)
        command()
        self._hear()

    def _expect_news(self):
        if not self._news_due:
            self._news_due = True
            self._life.after(max(self._keeper.down_until - self._time.now, 0) + self._time.about(_CALL_S), self._news)

    def _news(self):
        self._news_due = False
        if self._time.now < self._keeper.down_until:
            self._expect_news()
        else:
            self._hear()

    def _hear(self):
        if (self.processes, self.pid) != (self._keeper.processes, self._keeper.pid):
            self.processes, self.pid = dict(self._keeper.processes), self._keeper.pid
            self._on_change()
