"""A leader's term on the store in memory, with each of its decisions timed."""

from collections.abc import Callable

from meshctl.model.notes import Note
from meshctl.sched.term import Term
from meshctl.sim.ledger import Ledger


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.laps: list[float] = []


class SimulatedLeader:
    def __init__(self, name: str, ledger: Ledger, stopwatch: Stopwatch) -> None:
        self._term, self._ledger, self._stopwatch = Term(name), ledger, stopwatch
        self.scheduler = self._term.scheduler
        self._term.absorb(ledger.listing())
        ledger.follow("leader")

    def step(self, now: float) -> list[Note]:
        term, changes = self._term, self._ledger.changes_for("leader")
        began = self._stopwatch.clock()
        term.absorb(changes)
        edits = term.decide(now)
        self._stopwatch.laps.append(self._stopwatch.clock() - began)
        if term.faults:
            raise term.faults[0]
        notes: list[Note] = []
        for batch in term.transactions(edits, now):
            term.committed(batch, self._ledger.commit(batch))
            notes += batch.notes
        return notes
