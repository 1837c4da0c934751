"""Light members: the real protocol and the real worker decisions, many to a process. None stands for leader.

Each has its own lease, records and writes. They share one connection and one view of the store.
"""

import random
from collections.abc import Iterator

import trio
from bench.soak.machine import Machine

from meshctl.agent.member.session import join, keep_lease
from meshctl.agent.retry import Retry
from meshctl.base.bell import Bell
from meshctl.base.clock import boottime
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.members import Alive, Member, Report, Use
from meshctl.model.moves import Move, Outcome
from meshctl.model.programs import Instance
from meshctl.model.record import SHARED, Record
from meshctl.model.sample import Sample
from meshctl.sched.members.load_reports import LoadReporter
from meshctl.sched.worker import actions as do
from meshctl.sched.worker.reports import report_edit, report_of
from meshctl.sched.worker.steps import next_actions
from meshctl.store.mesh import MeshStore

CORES, MEMORY = 8.0, 32 << 30
PROGRAM_USE = Use(cpu=0.2, mem=200 << 20, disk=50 << 20)
# For changes that do not name the member, such as a new policy or a conflict.
LOOK_AGAIN_S = 5.0
# One event loop does the work of all. Bursts of writes must leave it time for the leases.
WRITES_AT_ONCE = 8


class Crowd:
    def __init__(self, mesh: MeshStore, size: int) -> None:
        self.mesh, self.doc, self.revision = mesh, Document(), 0
        self._writers = trio.Semaphore(WRITES_AT_ONCE)
        self.members = {name: LightMember(self, name) for name in (f"light{number:03}" for number in range(size))}

    async def run(self) -> None:
        async with trio.open_nursery() as nursery, self.mesh.follow(SHARED) as updates:
            for member in self.members.values():
                nursery.start_soon(member.run)
            async for update in updates:
                named = set(self.members if update.complete else ())
                for change in self.doc.changes_to(update.changes) if update.complete else update.changes:
                    named.update(_named_in(change.record), _named_in(self.doc.apply(change).record))
                self.revision = update.revision
                for name in named & self.members.keys():
                    self.members[name].bell.ring()

    async def commit(self, edit: Edit) -> int | None:
        async with self._writers:
            return await self.mesh.commit(edit)


def _named_in(record: Record | None) -> Iterator[str | None]:
    match record:
        case Instance(holder=name) | Outcome(member=name) | Alive(name=name):
            yield name
        case Move():
            yield from (record.source, record.target)


class LightMember:
    def __init__(self, crowd: Crowd, name: str) -> None:
        self.name, self.machine, self.bell = name, Machine(name), Bell()
        self.foreign_cpu = 0.0
        self.sessions = 0
        self._crowd, self._mesh, self._doc = crowd, crowd.mesh, crowd.doc
        self._reporter = LoadReporter(name, CORES, MEMORY)
        self._retry = Retry(f"act as {name}")

    async def run(self) -> None:
        member = Member(self.name, self.name, CORES, MEMORY, labels={"kind": "light"})
        await trio.sleep(random.uniform(0, 2))  # real members' timers are not in step
        while True:
            report, session = report_of(self.machine.holdings, {}), None
            async with self._retry.logged():
                session = await join(self._mesh, member, report)
            if session is None:
                continue
            self.sessions += 1
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._work, session.revision, report)
                nursery.start_soon(self._report_load)
                await keep_lease(self._mesh, session)
                nursery.cancel_scope.cancel()

    async def _work(self, joined_at: int, sent: Report) -> None:
        await self._catch_up(joined_at)
        while True:
            change = self.bell.next_ring
            async with self._retry.logged():
                acted = await self._act()
                if (report := report_of(self.machine.holdings, {})) != sent:
                    await self._crowd.commit(report_edit(self._doc, sent, report))
                    sent = report
                if not acted:
                    with trio.move_on_after(LOOK_AGAIN_S):
                        await change.wait()

    async def _act(self) -> bool:
        """One round of actions, each on subjects of its own. Returns whether all went through, if there were any."""
        machine = self.machine
        machine.outcomes = {id: found for id, found in machine.outcomes.items() if id in self._doc.moves}
        taken: set[str] = set()
        edits = []
        for action in next_actions(self._doc, machine.holdings):
            if taken.isdisjoint(action.subjects) and self._can_take(action):
                taken.update(action.subjects)
                edits += self._take(action)
        revisions = [await self._crowd.commit(edit) or 0 for edit in edits]
        await self._catch_up(max(revisions, default=0))
        return bool(taken) and all(revisions)

    async def _catch_up(self, own_write: int) -> None:
        await self.bell.until(lambda: self._crowd.revision >= own_write)

    def _can_take(self, action: do.Action) -> bool:
        last_pass = isinstance(action, do.Pull) and action.move.phase == "handoff"
        return not last_pass or self._crowd.members[action.move.source].machine.is_sealed(action.move)

    def _take(self, action: do.Action) -> list[Edit]:
        match action:
            case do.Write(edit=edit):
                return [edit]
            case do.Pull(move):
                self.machine.receive(move, [self._doc.instances[id] for id in move.instances])
            case do.Seal(id):
                self.machine.perform(action)
                self._crowd.members[self._doc.move_of[id].target].bell.ring()
            case _:
                self.machine.perform(action)
        return []

    async def _report_load(self) -> None:
        self._reporter.resend()
        while True:
            use, now = dict.fromkeys(self._doc.held_by(self.name), PROGRAM_USE), boottime()
            sample = Sample(self.foreign_cpu, foreign_mem=2 << 30, psi_cpu=0.0, free_disk=500 << 30)
            async with self._retry.logged():
                if load := self._reporter.measure(sample, use, self._doc.policy, now):
                    await self._crowd.commit(Edit(self._doc).overwrite(load))
                    self._reporter.sent(load, now)
            await trio.sleep(self._doc.policy.tick)
