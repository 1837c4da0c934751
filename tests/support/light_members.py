"""Light members: real agents on fake machines and a real store, many to a process. None campaigns for leader.

Each has its own lease, records and writes. They share one connection and one view of the store.
"""

import random

import trio
from msgspec.structs import replace

from meshctl.agent.agent import Agent
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View
from meshctl.base.bell import Bell
from meshctl.model.document import Document
from meshctl.model.members import Alive, Member, Site, Use
from meshctl.model.moves import Move, Outcome
from meshctl.model.process import Usage
from meshctl.model.programs import Instance, Program
from meshctl.model.record import SHARED
from meshctl.peer.identity import digest
from meshctl.sched.standbys.listing import Listing
from meshctl.sched.worker.inventory import Inventory
from meshctl.store.mesh import MeshStore
from tests.fakes.disk import FakeDisk
from tests.fakes.keeper import FakeKeeper, KeeperProcess
from tests.fakes.life import FakeClock, Life
from tests.fakes.peers import FakePeers, Interface
from tests.fakes.sensors import FakeSensors
from tests.fakes.timeline import WallTimeline

CORES, MEMORY = 8.0, 32 << 30
PROGRAM_USE = Use(cpu=0.2, mem=200 << 20, disk=50 << 20)
# For changes that do not name the member, such as a new policy or a conflict.
LOOK_AGAIN_S = 5.0
# One event loop does the work of all. Bursts of writes must leave it time for the leases.
WRITES_AT_ONCE = 8


class Crowd:
    def __init__(self, mesh, size):
        self.mesh, self.doc, self.revision = _Throttled(mesh.store, mesh.mesh), Document(), 0
        self.network = {}
        self.members = {name: LightMember(self, name) for name in (f"light{number:03}" for number in range(size))}

    async def run(self):
        async with trio.open_nursery() as nursery, self.mesh.follow(SHARED) as updates:
            for member in self.members.values():
                nursery.start_soon(member.run, WallTimeline(nursery))
            async for update in updates:
                named = set(self.members if update.complete else ())
                for change in self.doc.changes_to(update.changes) if update.complete else update.changes:
                    named |= self._apply(change)
                self.revision = update.revision
                for name in named & self.members.keys():
                    self.members[name].view.bell.ring()

    def _apply(self, change):
        """Returns the members that it concerns."""
        undo = self.doc.apply(change)
        named = {*_named_in(change.record), *_named_in(undo.record)}
        if isinstance(record := change.record or undo.record, Instance):
            for name, member in self.members.items():
                if record.ident in member.view.inventory.live or record.ident in member.view.inventory.leftovers:
                    named.add(name)
        elif isinstance(record, Program):
            named.update(each.holder for each in self.doc.replicas_of(record.name).values())
        for name in named & self.members.keys():
            self.members[name].view.inventory.follow(self.doc, change, undo)
        return named


def _named_in(record):
    match record:
        case Instance(holder=name) | Outcome(member=name) | Alive(name=name):
            yield name
        case Move():
            yield from (record.source, record.target)


class _Throttled(MeshStore):
    def __init__(self, store, mesh):
        super().__init__(store, mesh)
        self._writers = trio.Semaphore(WRITES_AT_ONCE)

    async def commit(self, edit, **conditions):
        async with self._writers:
            return await super().commit(edit, **conditions)


class _SharedView(View):
    listings = 1

    def __init__(self, crowd, member):
        self.doc, self.member, self.mesh, self.bell, self._crowd = crowd.doc, member, crowd.mesh, Bell(), crowd
        self.inventory, self.listing = Inventory(self.bell.ring), Listing(member)

    @property
    def revision(self):
        return self._crowd.revision

    async def follow(self):
        while True:
            await trio.sleep(LOOK_AGAIN_S)
            self.bell.ring()


class _UsedKeeper(FakeKeeper):
    @property
    def running(self):
        return {id: process for id, process in self.processes.items() if not process.over}

    async def usage(self):
        running = (each.id for each in self.processes.values() if each.pid)
        return {"": Usage(0.0, 0)} | dict.fromkeys(running, Usage(PROGRAM_USE.cpu * self._time.now, PROGRAM_USE.mem))


class _UsedDisk(FakeDisk):
    def size_of(self, path):
        return PROGRAM_USE.disk


class LightMember:
    def __init__(self, crowd, name):
        self.view, self.sensors = _SharedView(crowd, name), FakeSensors()
        self.processes = {}
        self.sessions = 0
        self._name, self._network = name, crowd.network

    async def run(self, time):
        await trio.sleep(random.uniform(0, 2))  # real members' timers are not in step
        name, life, disk = self._name, Life(time, self._name), _UsedDisk(time)
        disk.make_dirs("/data")
        process, peers = KeeperProcess(time, disk), FakePeers(Interface(time, self._network, name, disk), life)
        self.processes, keeper = process.processes, _UsedKeeper(process, life, self.view.bell.ring)
        reach = {"address": name, "fingerprint": name, "secret_digest": digest(peers.secret)}
        member = Member(name, name, CORES, MEMORY, labels={"kind": "light"}, data_dir="/data", **reach)
        machine = Machine(keeper, disk, peers, FakeClock(life), self.sensors, name, Site(name))
        agent = Agent(replace(member, cannot_lead=("it is a stand-in", "start an agent")), self.view, machine)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.stay_a_member)
            nursery.start_soon(agent.work)
            nursery.start_soon(agent.serve)
            while True:
                await self.view.bell.until(lambda known=agent.session: agent.session != known)
                self.sessions += 1
