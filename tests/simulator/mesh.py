"""The simulated mesh: a store, machines, their agents, and the checkers that watch them."""

from contextlib import suppress

from trio.lowlevel import current_task

from meshctl.model.errors import StoreUnreachable
from meshctl.model.leading import Leader, MeshTime
from meshctl.model.moves import Move
from meshctl.store.interface import Put
from meshctl.store.mesh import MeshStore
from tests.fakes.life import Life
from tests.fakes.link import FakeStore, Link
from tests.fakes.store import StoreServer
from tests.simulator.audit import HolderAudit, LeaderAudit
from tests.simulator.gangs import GangAudit
from tests.simulator.jobs import JobAudit
from tests.simulator.ledger import Ledger
from tests.simulator.machine import Machine
from tests.simulator.records import MESH, OPERATOR, PREFIX, Records
from tests.simulator.standbys import StandbyAudit

# What a step is called: by a key that it writes, or else by its task. The worker names its tasks after their actions.
_WRITING = (
    (PREFIX + MeshTime.key_of(), "lead"),
    (PREFIX + Leader.key_of(), "elect"),
    (PREFIX + Move.key_of(), "claim"),
)
_TASKS = {"confirm_fenced": "confirm", "stay_a_member": "join", "Serve": "Pull"}


class Mesh:
    def __init__(self, time, nursery, members):
        self.time, self.nursery, self.server, self.network = time, nursery, StoreServer(time), {}
        records, self.ledger = Records(time, self.server), Ledger(time)
        self.doc, self.gangs = records.doc, GangAudit(time, records)
        self._records, self.jobs = records, JobAudit(time, records)
        self.standbys = StandbyAudit(time, records, self.ledger)
        self._audits = HolderAudit(time, records, self.ledger), LeaderAudit(time, records, self.ledger), self.standbys
        records.auditors += [*self._audits, self.gangs, self.jobs]
        self.machines = {name: Machine(name, self) for name in members}
        self.operator_link = Link(time, self.server)
        self.before_step = None  # while there are traps, is told the member and the step's name
        self._operator = MeshStore(FakeStore(self.operator_link, Life(time, OPERATOR)), MESH)
        self.has_backup = self.has_roles = False
        self._tokens = 0
        for machine in self.machines.values():
            machine.start_agent()

    def token(self):
        self._tokens += 1
        return f"{self._tokens:016x}" if self.has_roles else f"t{self._tokens}"

    def watch_commits(self, auditor):
        self._records.auditors.append(auditor)

    def operate(self, *edits):
        """Commits in order, as far as the first conflict or timeout."""

        async def commit():
            with suppress(StoreUnreachable):
                for edit in filter(None, edits):
                    if not await self._operator.commit(edit):
                        return

        if any(edits):
            self.nursery.start_soon(commit)

    def restore(self, backup):
        self.time.tell("the store", "is restored")
        self.time.counts["restores"] += 1
        self.server.restore(backup)
        self._records.read_again()
        for checker in (self.ledger, *self._audits):
            checker.store_is_restored()
        for machine in self.machines.values():
            machine.link.reconnect()

    def announce_step(self, member, ops):
        if self.before_step:
            keys = [op.key for op in ops if isinstance(op, Put)]
            by_key = (name for start, name in _WRITING if any(key.startswith(start) for key in keys))
            task = current_task().name.rpartition(".")[2]
            self.before_step(member, next(by_key, None) or _TASKS.get(task, task))
