"""One member's machine, which outlasts its agents, and tells the checkers what really happens on it."""

import math
from functools import partial

import trio

from meshctl.agent.agent import Agent
from meshctl.agent.disk.standby_dirs import StandbyDirs
from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.machine import Machine as Parts
from meshctl.agent.member.view import View
from meshctl.base.bell import Bell
from meshctl.model.members import Member, Site
from meshctl.peer.identity import digest
from meshctl.runtime.terms import Terms
from meshctl.store.mesh import MeshStore
from tests.fakes.disk import FakeDisk
from tests.fakes.keeper import FakeKeeper, KeeperProcess
from tests.fakes.life import FakeClock, Life
from tests.fakes.link import FakeStore, Link
from tests.fakes.peers import FakePeers, Interface
from tests.fakes.sensors import FakeSensors
from tests.simulator.records import MESH

CORES = 4.0
DATA_DIR = "/data"
_TERMS = Terms(trusts_checkpoints=True)


class Machine:
    def __init__(self, name, mesh):
        self.name, self.time = name, mesh.time
        self.link, self.sensors = Link(mesh.time, mesh.server), FakeSensors()
        self.disk = _WatchedDisk(name, mesh.time, mesh.ledger, mesh.standbys)
        self.keeper = KeeperProcess(mesh.time, self.disk, name, _Witness(self, mesh.ledger, mesh.gangs, mesh.jobs))
        self.interface = Interface(mesh.time, mesh.network, f"{name}:1", self.disk, self.keeper.write_in)
        self.off_until = 0.0
        self.agent = self.life = None  # the latest
        self._mesh, self._scope = mesh, trio.CancelScope()

    @property
    def off(self):
        return self.time.now < self.off_until

    @property
    def gone_for_good(self):
        return self.off_until == math.inf

    def start_agent(self):
        if self.off or (self.life and self.life.alive):
            return
        life = self.life = Life(self.time, self.name, partial(self._mesh.announce_step, self.name))
        self.disk.before_change = life.blocking_step
        bell, peers, address = Bell(), FakePeers(self.interface, life), self.interface.address
        keeper, clock = FakeKeeper(self.keeper, life, bell.ring, _TERMS), FakeClock(life, self.keeper.booted_at)
        reach = {"address": address, "fingerprint": address, "secret_digest": digest(peers.secret)}
        member = Member(self.name, self.name, CORES, 8 << 30, data_dir=DATA_DIR, **reach)
        view = View(self.name, MeshStore(FakeStore(self.link, life), MESH), bell)
        self.agent = Agent(
            member, view, Parts(keeper, self.disk, peers, clock, self.sensors, self.name, Site(self.name))
        )
        self._scope, self._working = trio.CancelScope(), trio.CancelScope()
        self._mesh.nursery.start_soon(self._run, self.agent, self._scope, self._working)

    def shut_down(self, then):
        """As `agent stop` does. `then` is called if the agent lives to the end of that."""
        self._then = then
        self._working.cancel()

    def crash_agent(self, down_s):
        self.life.alive = False
        self._scope.cancel()
        self.time.after(down_s + 1e-6, self.start_agent)

    async def _run(self, agent, scope, working):
        with scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(agent.stay_a_member)
                nursery.start_soon(agent.serve)
                with working:
                    await agent.work()
                await self._stop_programs(agent)
                await agent.syncs.finish()
                self._then()

    async def _stop_programs(self, agent):
        entries = list(self.keeper.entries.values())
        for entry in entries:
            entry.stop(at_shutdown=True)
        await agent.view.bell.until(lambda: not agent.has().running and all(each.process.over for each in entries))


class _WatchedDisk(FakeDisk):
    def __init__(self, member, time, ledger, standbys):
        super().__init__(time)
        self.standby_dirs, self._standbys = StandbyDirs(self, DATA_DIR), standbys
        self.make_dirs(DATA_DIR)
        self.dirs = StateDirs(self, DATA_DIR)
        self._member, self._ledger = member, ledger

    def copies(self):
        return [copy for id in sorted(self.dirs.ids()) for _, copy in sorted(self.dirs.copies(id).items())]

    def folder_of(self, copy):
        return self.find(self.dirs.state(copy.id, copy.slot))

    def lose_power(self):
        for copy in self.copies():
            if folder := self.folder_of(copy):
                self._ledger.loses_power(self._member, copy, folder)

    def standby_copies(self):
        """By instance, each with its content."""
        dirs = self.standby_dirs
        found = {id: each for id in dirs.ids() if (each := dirs.read(id))}
        return {id: (copy, self.find(dirs.state(id, tree)).content) for id, (copy, tree) in found.items()}

    def fill(self, folder, content):
        super().fill(folder, content)
        self._standbys.finds(self._member, self.standby_copies())

    def unmark(self, path):
        super().unmark(path)
        self._check_standbys(path)

    def _check_standbys(self, path):
        if "/standbys/" in path:
            self._standbys.finds(self._member, self.standby_copies())

    def write(self, path, data):
        super().write(path, data)
        self._check_standbys(path)
        copy = path.endswith("/label") and "/instances/" in path and self._copy_at(path.removesuffix("/label"))
        if copy and not copy.intact and self.folder_of(copy):  # it has vanished, and now under another epoch
            self._ledger.is_mislaid(self._member, copy)

    def rename(self, path, to):
        copy = self._copy_at(path) if "trash" in to else None
        folder = copy and self.folder_of(copy)
        super().rename(path, to)
        self._time.tell(self._member, "renames", path, to)
        self._check_standbys(path)
        if folder:
            self._ledger.is_discarded(self._member, copy, folder)

    def mark(self, path, value):
        super().mark(path, value)
        self._time.tell(self._member, "marks", path, value)

    def _copy_at(self, path):
        *_, program, index, slot = path.split("/")
        return self.dirs.copies(f"{program}:{index}").get(slot)


class _Witness:
    def __init__(self, machine, ledger, gangs, jobs):
        self._jobs = jobs
        self._machine, self._member, self._ledger, self._gangs = machine, machine.name, ledger, gangs
        self.writes, self.is_ready = ledger.writes, ledger.is_ready
        self.instants, self.finds_memory_lost, self.ends_run = (
            ledger.instants,
            ledger.finds_memory_lost,
            ledger.ends_run,
        )

    def is_launched(self, launch):
        self._ledger.is_launched(launch.id, launch.epoch, self._machine.agent.view.revision)

    def is_told_to_stop(self, launch):
        self._ledger.is_stopped(self._member, launch)

    def starts(self, launch, folder):
        self._ledger.starts(self._member, launch, folder)
        self._jobs.starts(self._member, launch, self._machine.disk)
        if launch.round:
            self._gangs.starts(self._member, launch)

    def runs(self, launch):
        self._ledger.runs(self._member, launch)
        if launch.round:
            self._gangs.runs(self._member, launch)

    def halts(self, launch, frozen):
        self._ledger.halts(self._member, launch, frozen)
        if launch.round:
            self._gangs.halts(self._member, launch)

    def finishes(self, launch):
        self._ledger.finishes(launch)
        if launch.round:
            self._gangs.finishes(launch)
