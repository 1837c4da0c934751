"""The loop around the worker's real decisions: each action is a task, and a subject has one at a time."""

from collections.abc import Callable
from itertools import count

from meshctl.model.document import Change, Document
from meshctl.model.moves import Move, Outcome
from meshctl.sched.worker.actions import Action, LocalState, OnMove, Pull, RunHooks, Seal, Write
from meshctl.sched.worker.steps import next_actions
from tests.simulator import tasks
from tests.simulator.disk import Failed
from tests.simulator.link import Watch
from tests.simulator.machine import Machine
from tests.simulator.store import Txn
from tests.simulator.timeline import Life, Steps

_RETRY_S = 1.0


class Worker:
    def __init__(
        self, machine: Machine, life: Life, peer: Callable[[str], tasks.Source | None], changed: Callable[[], None]
    ) -> None:
        self.doc = Document()
        self.busy: set[str] = set()
        self._machine, self._life, self._time, self._peer, self._changed = machine, life, machine.time, peer, changed
        self._outcomes: dict[str, Outcome] = {}
        self._cleared: set[tuple[str, str]] = set()
        self._long_tasks: dict[OnMove, Steps[None]] = {}
        self._unseen: list[tuple[int, tuple[str, ...]]] = []  # writes that the view has yet to include
        self._woken = False
        disk, keeper, ports = machine.disk, machine.keeper, count(20000)
        self.has = LocalState(
            machine.name, "/data", disk.copies, keeper.processes, self._outcomes, self._cleared, ports.__next__
        )._replace(agent=str(machine.time.now))
        self.watch = Watch(machine.link, life, "d/", self._take)
        keeper.on_change = self.wake

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._life.after(0.001, self._decide)

    def _take(self, changes: list[Change], complete: bool) -> None:
        for change in self.doc.changes_to(changes) if complete else changes:
            self.doc.apply(change)
        self.wake()

    def _decide(self) -> None:
        self._woken = False
        for write in [each for each in self._unseen if each[0] <= self.watch.revision]:
            self._unseen.remove(write)
            self.busy.difference_update(write[1])
        actions = next_actions(self.doc, self.has)
        for stale in [each for each in self._long_tasks if each not in actions]:
            self._long_tasks.pop(stale).close()
            self.busy.difference_update(stale.subjects)
        for action in actions:
            if self.busy.isdisjoint(action.subjects):
                self._begin(action)
        self._changed()

    def _begin(self, action: Action) -> None:
        self.busy.update(action.subjects)
        if isinstance(action, Write):
            claims = any(isinstance(record, Move) for record in action.edit.writes.values())
            self._life.spawn("claim" if claims else "Write", self._write(action))
            return
        self._time.tell(self._machine.name, f"at {self.watch.revision} begins", action)
        task = self._life.spawn(type(action).__name__, self._perform(action, self.watch.revision))
        if isinstance(action, OnMove):
            self._long_tasks[action] = task

    def _write(self, write: Write) -> Steps[None]:
        revision = yield from self._machine.link.commit(Txn(write.edit, self._machine.name, self._time.now))
        if not revision:
            yield self._time.about(0.3)
        self._unseen.append((revision, write.subjects))
        self.wake()

    def _perform(self, action: Action, seen_revision: int) -> Steps[None]:
        try:
            yield from self._steps_of(action, seen_revision)
        except Failed as error:
            self._time.tell(self._machine.name, "fails", action, error)
            if isinstance(action, OnMove | Seal):
                id = action.move if isinstance(action, Seal) else action.move.id
                self._outcomes[id] = Outcome(id, self._machine.name, "failed", detail=str(error))
                self.wake()
            yield _RETRY_S
        if isinstance(action, OnMove):
            del self._long_tasks[action]
        self.busy.difference_update(action.subjects)
        self.wake()

    def _steps_of(self, action: Action, seen_revision: int) -> Steps[None]:
        if isinstance(action, Pull):
            move = action.move
            self._outcomes[move.id] = yield from tasks.pull(self._machine, self.doc, move, self._peer)
        elif isinstance(action, RunHooks):
            yield from self._consult(action.move)
        else:
            yield from tasks.on_instance(self._machine, action, seen_revision)

    def _consult(self, move: Move) -> Steps[None]:
        yield self._time.about(0.3)
        if (luck := self._time.random()) < 0.08:
            raise Failed("before_stop failed")
        if luck < 0.16 and not move.forced:
            self._outcomes[move.id] = Outcome(move.id, self._machine.name, "postponed", detail="can_move said no")
        else:
            self._cleared.add((move.id, move.phase))
