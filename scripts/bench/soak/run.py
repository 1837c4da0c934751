"""The soak's stages: fill the mesh, leave it idle, keep it moving, and kill its leader."""

import http.client
import json
import random
import signal
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil
import trio

from meshctl.client.applying import apply
from meshctl.model.members import LOAD_HEARTBEAT_S
from meshctl.store.connect import open_store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings
from tests.support.light_members import CORES, PROGRAM_USE, Crowd, LightMember
from tests.support.mesh import Mesh

# History and spare copies are kept briefly, so that they reach their steady size early. Timers are the defaults.
POLICY = {"compact": "1m", "keep_copies_for": "1m", "moves_per_min": 300, "max_in_flight": 16}
OWNER_STAYS_S = 45.0
BUSY_SHARE = 0.1  # of the members, at any time
SAMPLES = 20
STAGE_DEADLINE_S = 300.0


class Plan(NamedTuple):
    members: int
    programs: int
    seconds: float
    takeovers: int
    seed: int


class Reading(NamedTuple):
    at_s: float
    rss: int
    cpu_s: float
    database: float
    database_in_use: float
    revision: int
    notes: int
    moves: int


@dataclass
class Results:
    idle: tuple[Reading, ...] = ()
    readings: list[Reading] = field(default_factory=list)
    takeovers_s: list[float] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    rejoins: int = 0
    led_throughout: bool = False


class Soak:
    def __init__(self, plan: Plan, agents: Mesh, endpoint: str) -> None:
        self.results = Results()
        self._plan, self._agents, self._endpoint = plan, agents, endpoint

    async def run(self) -> None:
        async with open_store(StoreSettings(self._agents.url)) as store, trio.open_nursery() as nursery:
            self._mesh = MeshStore(store, self._agents.name)
            self._crowd = Crowd(self._mesh, self._plan.members)
            nursery.start_soon(self._crowd.run)
            nursery.start_soon(self._count_notes)
            await self._fill()
            await self._idle()
            async with trio.open_nursery() as owners:
                owners.start_soon(self._come_and_go, owners)
                await self._watch_leader()
                for _ in range(self._plan.takeovers):
                    await self._take_over()
                owners.cancel_scope.cancel()
            await self._until(self._all_run, "every program to run, with no move open")
            self.results.rejoins = sum(member.sessions - 1 for member in self._crowd.members.values())
            nursery.cancel_scope.cancel()

    async def _fill(self) -> None:
        members = self._crowd.members.values()
        await self._until(lambda: all(member.sessions for member in members), "the members to join")
        spec = {"command": ["light"], "cpu": PROGRAM_USE.cpu, "mem": f"{PROGRAM_USE.mem}B", "require": ["kind=light"]}
        file = {"policy": POLICY, "programs": {f"p{number:04}": spec for number in range(self._plan.programs)}}
        await apply(self._mesh, json.dumps(file).encode(), "soak", dry_run=False, stopped=False)
        await self._until(self._all_run, "every program to run")
        print(f"{self._plan.programs} programs run on {self._plan.members} members", flush=True)

    def _all_run(self) -> bool:
        processes = [each for member in self._crowd.members.values() for each in member.processes.values()]
        running = [each.id for each in processes if not each.over]
        return len(running) == len(set(running)) == self._plan.programs and not self._crowd.doc.moves

    async def _idle(self) -> None:
        await trio.sleep(LOAD_HEARTBEAT_S)  # the first reports of use
        before = self._read()
        await trio.sleep(2 * LOAD_HEARTBEAT_S)
        self.results.idle = (before, self._read())

    async def _come_and_go(self, nursery: trio.Nursery) -> None:
        chance, members = random.Random(self._plan.seed), list(self._crowd.members.values())
        while True:
            free = [each for each in members if not each.sensors.foreign_cpu]
            nursery.start_soon(_owner_visits, chance.choice(free))
            await trio.sleep(OWNER_STAYS_S / (BUSY_SHARE * len(members)))

    async def _watch_leader(self) -> None:
        began, terms = trio.current_time(), self.results.notes["leader"]
        for number in range(SAMPLES + 1):
            await trio.sleep_until(began + self._plan.seconds * number / SAMPLES)
            self.results.readings.append(self._read())
            if number:
                print(row(self.results.readings), flush=True)
        self.results.led_throughout = self.results.notes["leader"] == terms

    async def _take_over(self) -> None:
        """From the SIGKILL until the successor's first decisions are in the store."""
        doc, notes = self._crowd.doc, self.results.notes
        await self._until(lambda: doc.leader and all(map(doc.is_up, self._agents.agents)), "both agents")
        name, terms, began = doc.leader.name, notes["leader"], trio.current_time()
        self._agents.signal(name, signal.SIGKILL)
        await self._until(lambda: doc.leader and doc.leader.name != name, "an election")
        elected_s = trio.current_time() - began
        await self._until(lambda: notes["leader"] > terms, "the new leader's first decisions")
        self.results.takeovers_s.append(took_s := trio.current_time() - began)
        print(f"takeover: elected after {elected_s:.1f} s, deciding after {took_s:.1f} s", flush=True)
        self._agents.spawn(name)
        done = notes["move_done"]
        await self._until(lambda: notes["move_done"] > done + self._plan.members // 10, "moves under the new leader")

    async def _count_notes(self) -> None:
        async with self._mesh.follow_notes() as notes:
            async for note in notes:
                self.results.notes[note.kind] += 1

    async def _until(self, condition: Callable[[], object], what: str) -> None:
        with trio.move_on_after(STAGE_DEADLINE_S):
            while not condition():  # noqa: ASYNC110
                await trio.sleep(0.05)
            return
        raise TimeoutError(f"waited {STAGE_DEADLINE_S:g} s for {what}")

    def _read(self) -> Reading:
        leader, notes = self._crowd.doc.leader, self.results.notes
        if leader is None:
            raise RuntimeError("the mesh has lost its leader")
        process, metrics = psutil.Process(self._agents.agents[leader.name].pid), _metrics(self._endpoint)
        return Reading(
            trio.current_time(),
            process.memory_info().rss,
            sum(process.cpu_times()[:2]),
            metrics["etcd_mvcc_db_total_size_in_bytes"],
            metrics["etcd_mvcc_db_total_size_in_use_in_bytes"],
            int(metrics["etcd_debugging_mvcc_current_revision"]),
            notes.total(),
            notes["move_done"],
        )


async def _owner_visits(member: LightMember) -> None:
    member.sensors.foreign_cpu = 0.75 * CORES
    try:
        await trio.sleep(OWNER_STAYS_S)
    finally:
        member.sensors.foreign_cpu = 0.0


def _metrics(endpoint: str) -> dict[str, float]:
    connection = http.client.HTTPConnection(endpoint, timeout=10)
    try:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    finally:
        connection.close()
    return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines if line[:1] != "#")}


def rates(before: Reading, after: Reading) -> tuple[float, float]:
    """The leader's share of a core, and the store's writes a second."""
    span_s = after.at_s - before.at_s
    return (after.cpu_s - before.cpu_s) / span_s, (after.revision - before.revision) / span_s


def row(readings: list[Reading]) -> str:
    now, (cpu, writes) = readings[-1], rates(*readings[-2:])
    return (
        f"{(now.at_s - readings[0].at_s) / 60:5.1f} min: leader {now.rss / 2**20:.1f} MiB, {cpu:.1%} of a core; "
        f"database {now.database / 2**20:.1f} MiB ({now.database_in_use / 2**20:.1f} in use), {writes:.0f} writes/s; "
        f"{now.moves} moves, {now.notes} notes"
    )
