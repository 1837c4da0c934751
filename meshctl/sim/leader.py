"""One leader's term: it knows only the document, and commits as the live leader does."""

from collections.abc import Callable

from meshctl.model.leading import MeshTime
from meshctl.model.notes import Note
from meshctl.sched.batches import Chain, batches
from meshctl.sched.scheduler import Scheduler
from meshctl.sim.ledger import Ledger


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.laps: list[float] = []


class SimulatedLeader:
    def __init__(self, name: str, ledger: Ledger, now: float, stopwatch: Stopwatch) -> None:
        self.scheduler = Scheduler(name)
        self.scheduler.absorb(ledger.listing())
        ledger.follow("leader")
        self._ledger, self._stopwatch = ledger, stopwatch
        # Mesh time goes on from where it was last saved.
        self._behind = now - ledger.doc.mesh_time.now

    def step(self, now: float) -> list[Note]:
        ledger, mesh_time = self._ledger, round(now - self._behind, 6)
        changes = ledger.changes_for("leader")
        began = self._stopwatch.clock()
        edits = self.scheduler.step(changes, mesh_time)
        self._stopwatch.laps.append(self._stopwatch.clock() - began)
        if self.scheduler.faults:
            raise self.scheduler.faults[0]
        notes: list[Note] = []
        if edits:
            chain = Chain(ledger.doc.mesh_time, ledger.doc.revision_of(MeshTime.key_of()))
            for batch in batches(edits):
                chain.committed(batch, ledger.commit(chain.link(batch, mesh_time, now)))
                notes += batch.notes
        self.scheduler.committed()
        return notes
