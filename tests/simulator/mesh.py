"""The simulated mesh: a store, machines, their agents, and the checkers that watch them."""

from collections.abc import Callable, Iterable
from functools import partial

from meshctl.model.edit import Edit
from tests.simulator.agent import Agent
from tests.simulator.audit import HolderAudit, LeaderAudit
from tests.simulator.gangs import GangAudit
from tests.simulator.ledger import Ledger
from tests.simulator.link import Link
from tests.simulator.machine import Machine
from tests.simulator.store import OPERATOR, Store, Txn
from tests.simulator.tasks import Source
from tests.simulator.timeline import Life, Steps, Timeline


class Mesh:
    def __init__(self, seed: int, members: Iterable[str], max_keys: int) -> None:
        self.time = time = Timeline(seed)
        self.store, self.ledger = Store(time), Ledger(time)
        self.doc = self.store.doc
        self.store.auditors += [HolderAudit(time, self.store, self.ledger), LeaderAudit(time, self.store, self.ledger)]
        self.store.auditors.append(gangs := GangAudit(time, self.store))
        self.machines = {name: Machine(name, time, self.store, self.ledger, gangs) for name in members}
        self.agents: dict[str, Agent] = {}
        self.operator_link = Link(time, self.store)
        self.before_step: Callable[[str, str], None] = lambda member, task: None
        self._operator = Life(time)
        self._max_keys = max_keys
        self._tokens = 0
        for name in self.machines:
            self.start_agent(name)

    def start_agent(self, name: str) -> None:
        machine, old = self.machines[name], self.agents.get(name)
        if not machine.off and not (old and old.life.alive):
            life = Life(self.time, lambda task: self.before_step(name, task))
            self.agents[name] = Agent(machine, life, self._peer, self._max_keys)

    def crash_agent(self, name: str, down_s: float) -> None:
        if self.agents[name].life.alive:
            self.agents[name].crash()
        self.time.after(down_s + 1e-6, partial(self.start_agent, name))

    def token(self) -> str:
        self._tokens += 1
        return f"t{self._tokens}"

    def operate(self, *edits: Edit) -> None:
        """Commits in order, as far as the first conflict or timeout."""

        def steps(decided_at: float) -> Steps[None]:
            for edit in filter(None, edits):
                if not (yield from self.operator_link.commit(Txn(edit, OPERATOR, decided_at))):
                    return

        if any(edits):
            self._operator.spawn("operate", steps(self.time.now))

    def _peer(self, name: str) -> Source | None:
        agent = self.agents[name]
        answers = agent.life.awake and self.time.now >= agent.machine.unreachable_until
        return Source(agent.machine, agent.worker.doc) if agent.worker and answers else None
