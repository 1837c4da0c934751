"""The driver: it keeps the counters moving, strikes at moves in flight, and then lets the mesh heal."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil
import trio

from meshctl.base.bell import Bell
from meshctl.client.applying import apply
from meshctl.client.editing import new_token
from meshctl.model.document import Document
from meshctl.model.errors import MeshError, StoreUnreachable
from meshctl.model.moves import Move
from meshctl.model.notes import Note
from meshctl.sched.commands import operators
from meshctl.store.connect import open_store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings
from tests.chaos.rig import faults, judge
from tests.chaos.rig.cluster import MEMBERS, MESH, STORES, Cluster
from tests.support.ledger import Ledger
from tests.support.mesh import QUIET_POLICY

TIMERS = {"lease": "2s", "fence": "1.5s", "replace_after": "2s", "move_timeout": "4s", "compact": "20s"}
PROGRAMS = {
    "plain1": {},
    "plain2": {},
    "hooked": {"before_stop": ["sleep", "0.1"]},
    "anchor": {"standbys": 1, "sync_every": "0.5s"},
    "follower": {"colocate_with": "anchor", "feeds": ["anchor"]},
    "fenced1": {"on_loss": "replace", "exclusive": True},
    "fenced2": {"on_loss": "replace", "exclusive": True},
    "synced": {"on_loss": "replace", "exclusive": True, "standbys": 2, "sync_every": "0.3s"},
}
STATE_MIB = {"plain1": 50, "fenced1": 50, "synced": 8}
ANCHORS = [name for name, spec in PROGRAMS.items() if "colocate_with" not in spec]
PHASES = ("copying", "handoff", "starting")
# Each is as likely: shorter than the lease, past the lease, and long enough for a replacement or a stalled handoff.
LENGTHS_S = ((0.1, 1.5), (1.5, 4.0), (4.0, 8.0))
FAULTS_AT_ONCE = 2
STEP_S = 0.02
SETTLE_S = 120.0


class Plan(NamedTuple):
    seed: int
    moves: int
    faults: int
    limit_s: float


class Blow(NamedTuple):
    kind: faults.Kind
    phase: str
    length_s: float
    rest_s: float


class Stuck(Exception):
    pass


def blows(seed: int) -> Iterator[Blow]:
    """Each kind once a round, in another phase each round."""
    chance = random.Random(seed)
    while True:
        phases = {kind: chance.sample(PHASES, len(PHASES)) for kind in faults.KINDS}
        for round in range(len(PHASES)):
            for kind in chance.sample(faults.KINDS, len(faults.KINDS)):
                length_s = chance.uniform(*chance.choice(LENGTHS_S))
                yield Blow(kind, phases[kind][round], length_s, rest_s=chance.uniform(0, 4))


class Chaos:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self.ledgers = {name: Ledger(cluster.directory / f"{name}.ledger") for name in PROGRAMS}
        self.notes: list[Note] = []  # as the store has them
        self.all_notes: set[Note] = set()  # with those that a restore has undone
        self.verdicts: Counter[str] = Counter()  # of moves that began
        self.landed: Counter[tuple[str, str | None]] = Counter()  # by kind and phase
        self.breaches: list[str] = []
        self._plan, self._cluster, self._chance = plan, cluster, random.Random(plan.seed)
        self._doc, self._bell = Document(), Bell()
        self._copies = judge.BestCopies(time.monotonic)
        self._afflicted: set[str] = set()
        self._following = trio.CancelScope()

    async def run(self) -> None:
        settings = StoreSettings(self._cluster.url(), insecure=True)
        async with open_store(settings) as store, trio.open_nursery() as nursery:
            self._mesh = MeshStore(store, MESH)
            nursery.start_soon(self._cluster.supervise, STORES)
            nursery.start_soon(self._follow_document)
            nursery.start_soon(self._follow_notes)
            try:
                await self._declare()
                nursery.start_soon(self._cluster.supervise, MEMBERS)
                await self._settle("before the first fault")
                await self._storm()
                await self._settle("after healing")
                await self._move_each_once_more()
                await self._settle("after the last moves")
            except Stuck as stuck:
                self.breaches.append(str(stuck))
            nursery.cancel_scope.cancel()

    async def _follow_document(self) -> None:
        async with self._mesh.follow() as updates:
            async for update in updates:
                for change in self._doc.changes_to(update.changes) if update.complete else update.changes:
                    if not update.complete:
                        self.breaches += self._copies.check(self._doc, change.record)
                    self._doc.apply(change)
                self._bell.ring()

    async def _follow_notes(self) -> None:
        begun: set[str | None] = set()
        while True:
            with trio.CancelScope() as self._following:
                async with self._mesh.follow_notes(len(self.notes)) as notes:
                    async for note in notes:
                        self.notes.append(note)
                        if note not in self.all_notes:
                            self._count(note, begun)
                        self._bell.ring()

    def _count(self, note: Note, begun: set[str | None]) -> None:
        self.all_notes.add(note)
        self._log(f"{note.kind}: {note.text}")
        if note.kind == "move_started":
            begun.add(note.move)
        elif note.kind in ("move_done", "move_failed") and note.move in begun:
            self.verdicts[note.kind] += 1

    async def _declare(self) -> None:
        common = {"ready": {"command": ["test", "-s", "count"]}, "ready_timeout": "10s", "stop_timeout": "2s"}
        programs = {
            name: common | {"command": self.ledgers[name].command(STEP_S, STATE_MIB.get(name, 0))} | PROGRAMS[name]
            for name in PROGRAMS
        }
        file = {"policy": QUIET_POLICY | TIMERS | {"max_in_flight": len(ANCHORS)}, "programs": programs}
        with trio.move_on_after(SETTLE_S):
            while True:
                with suppress(StoreUnreachable):
                    await apply(self._mesh, json.dumps(file).encode(), "chaos", dry_run=False, stopped=False)
                    return
        raise Stuck("etcd did not start")

    async def _storm(self) -> None:
        plan, deck = self._plan, blows(self._plan.seed)
        async with trio.open_nursery() as nursery:
            for name in ANCHORS:
                nursery.start_soon(self._keep_moving, name)
            for _ in range(FAULTS_AT_ONCE):
                nursery.start_soon(self._keep_striking, deck)
            with trio.move_on_after(plan.limit_s) as limit:
                await self._bell.until(
                    lambda: self.verdicts["move_done"] >= plan.moves and self.landed.total() >= plan.faults
                )
                await trio.sleep(LENGTHS_S[0][1])  # so that the last fault has time to tell
            nursery.cancel_scope.cancel()
        if limit.cancelled_caught:
            self.breaches.append(f"time ran out before {plan.moves} moves and {plan.faults} faults")

    async def _keep_moving(self, name: str) -> None:
        doc, id = self._doc, f"{name}:0"
        while True:
            await self._bell.until(lambda: id not in doc.move_of)
            await trio.sleep(self._chance.uniform(0, 0.4))
            await self._ask_to_move(name)
            await self._within(2, lambda: id in doc.move_of)  # or else ask for another member

    async def _ask_to_move(self, name: str) -> None:
        doc = self._doc
        others = [each for each in MEMBERS if doc.is_up(each) and f"{name}:0" not in doc.held_by(each)]
        with suppress(MeshError):
            if others:
                await self._mesh.commit(operators.move(doc, name, self._chance.choice(others), new_token()))

    async def _keep_striking(self, deck: Iterator[Blow]) -> None:
        for blow in deck:
            landed = False
            while not landed:
                landed = await self._strike(blow, *await self._aim(blow))
            await trio.sleep(blow.rest_s)

    async def _aim(self, blow: Blow) -> tuple[Move, faults.Victims]:
        """At a move that has just entered the phase, and not at one that an earlier fault holds there."""
        doc = self._doc
        while True:
            before = {(move.id, move.phase) for move in doc.moves.values()}
            await self._bell.next_ring.wait()
            for move in doc.moves.values():
                if doc.leader and move.phase == blow.phase and (move.id, move.phase) not in before:
                    victims = faults.victims(blow.kind.role, move, doc.leader.name, self._chance)
                    if self._afflicted.isdisjoint(victims):
                        self._afflicted.update(victims)
                        return move, victims

    async def _strike(self, blow: Blow, move: Move, victims: faults.Victims) -> bool:
        notes_before = len(self.notes)
        try:
            with blow.kind.strike(self._cluster, victims):
                self._log(f"FAULT {blow.kind.name} {victims} for {blow.length_s:.1f} s at {move.programs} {move.phase}")
                phase, ends = None, trio.current_time() + blow.length_s
                with trio.move_on_at(ends):
                    phase = await self._phase_if_unchanged(move)
                self.landed[blow.kind.name, phase] += 1
                self._bell.ring()
                await trio.sleep_until(ends)
            if blow.kind is faults.RESTORE:
                del self.notes[notes_before:]
                self._following.cancel()
            self._log(f"HEALED {blow.kind.name} {victims}")
            return True
        except (faults.Missed, psutil.NoSuchProcess):
            return False
        finally:
            self._afflicted.difference_update(victims)

    async def _phase_if_unchanged(self, move: Move) -> str | None:
        """The move was in this phase before the fault. If it is after it too, the fault fell within the phase."""
        with suppress(StoreUnreachable):
            return move.phase if (await self._mesh.read_keys([move.key])).moves.get(move.id) == move else None
        return None

    async def _move_each_once_more(self) -> None:
        """A program can run and yet be stuck where it is."""
        epochs = {name: self._doc.instances[f"{name}:0"].epoch for name in ANCHORS}
        with trio.move_on_after(SETTLE_S):
            while left := [name for name in ANCHORS if self._doc.instances[f"{name}:0"].epoch == epochs[name]]:
                for name in left:
                    if f"{name}:0" not in self._doc.move_of | self._doc.requests:
                        await self._ask_to_move(name)
                await trio.sleep(0.25)
            return
        raise Stuck(f"after healing, these no longer move: {', '.join(map(self._doc.why, left))}")

    async def _settle(self, when: str) -> None:
        began = time.monotonic()
        while unsettled := list(self._unsettled(began)):
            if time.monotonic() - began > SETTLE_S:
                raise Stuck(f"{SETTLE_S:g} s {when}: {'; '.join(unsettled)}")
            await trio.sleep(0.25)
        self._log(f"SETTLED {when}, in {time.monotonic() - began:.1f} s")

    def _unsettled(self, since: float) -> Iterator[str]:
        doc = self._doc
        yield from (f"{member} is down" for member in MEMBERS if not doc.is_up(member))
        yield from (f"the move of {move.programs} is open, in {move.phase}" for move in doc.moves.values())
        yield from (f"the request to move {id} waits" for id in doc.requests)
        if doc.catch_up.open:
            yield "the mesh has yet to catch up with the disks"
        if len(self.notes) < doc.mesh_time.note_seq:
            yield "notes are missing"
        for name, ledger in self.ledgers.items():
            instance, (at, member, epoch) = doc.instances.get(f"{name}:0"), _last_step(ledger)
            process = instance and doc.process_of(instance)
            counts = instance and at > since and (member, epoch) == (instance.holder, instance.epoch)
            if not (counts and process and process.state == "running" and not process.frozen):
                yield f"{name} does not run ({doc.why(name)})"
        if len({each.holder for each in doc.instances.values() if each.program in ("anchor", "follower")}) > 1:
            yield "the unit is apart"

    async def _within(self, timeout_s: float, condition: Callable[[], object]) -> None:
        with trio.move_on_after(timeout_s):
            await self._bell.until(condition)

    def _log(self, text: str) -> None:
        with open(self._cluster.directory / "story.log", "a") as story:
            print(f"{time.strftime('%T')} {time.monotonic():.3f} {text}", file=story)


def _last_step(ledger: Ledger) -> tuple[float, str, int]:
    """Without parsing the whole of a long ledger."""
    lines = ledger.path.read_bytes()[-200:].split(b"\n")[:-1] if ledger.path.exists() else []
    at, member, epoch, *_ = lines[-1].decode().split() if lines else (0, "", 0)
    return float(at), member, int(epoch)
