"""When a seed's commands and faults strike. Each seed uses only a few kinds, so that those few meet often."""

from random import Random

from tests.simulator.commands import Event, attempt, displace_rank, move
from tests.simulator.mesh import Mesh
from tests.simulator.themes import Theme


class Plan:
    def __init__(self, mesh: Mesh, rng: Random, theme: Theme) -> None:
        self.span_s = rng.uniform(6.0, 24.0) + 6.0 * theme.gangs
        self._mesh, self._rng = mesh, rng
        self._traps: dict[str, tuple[int, list[Event]]] = {}  # by task: the steps to let pass, and what then strikes
        faults, commands = rng.sample(theme.faults, rng.randint(2, 5)), rng.sample(theme.commands, rng.randint(1, 3))
        for _ in range(rng.randint(1, theme.moves)):
            self._at_some_time([displace_rank if theme.gangs else move])
        for _ in range(rng.randint(1, 4)):
            self._at_some_time([rng.choice(commands), *rng.sample(faults, rng.randint(0, 1))])
        for _ in range(rng.randint(0, 2)):
            self._at_some_time(rng.sample(faults, rng.randint(1, 2)))
        for _ in range(rng.randint(2, 6)):
            self._lay_trap(rng.choice(theme.tasks), rng.choices(faults * 3 + commands, k=rng.randint(1, 3)))
        mesh.before_step = self._before_step

    def end(self) -> None:
        self._mesh.before_step = None

    def _at_some_time(self, events: list[Event]) -> None:
        self._mesh.time.after(self._rng.uniform(1.0, self.span_s), lambda: self._strike(events, self._someone()))

    def _lay_trap(self, task: str, events: list[Event]) -> None:
        """It springs just before one of the task's steps."""
        rng = self._rng
        trap = {task: (rng.choice((0, 0, 1, 1, 2, 3)), events)}
        self._mesh.time.after(self.span_s * rng.random() ** 2, lambda: self._traps.update(trap))

    def _before_step(self, member: str, task: str) -> None:
        if task not in self._traps:
            return
        steps, events = self._traps.pop(task)
        if steps:
            self._traps[task] = (steps - 1, events)
        else:
            self._mesh.time.counts["traps sprung"] += 1
            self._strike(events, member if self._rng.random() < 0.7 else self._someone())

    def _strike(self, events: list[Event], member: str) -> None:
        for event in events:
            attempt(event, self._mesh, self._rng, member)
            if self._rng.random() < 0.2:
                member = self._someone()

    def _someone(self) -> str:
        """More often a holder or the leader."""
        doc = self._mesh.doc
        holders = sorted({each.holder for each in doc.instances.values() if each.holder})
        return self._rng.choice([*self._mesh.machines, *holders * 2, *([doc.leader.name] if doc.leader else [])])
