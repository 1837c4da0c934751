"""One leader's time in office: mesh time, and its edits as transactions. The live leader and `sim` both go through it.

absorb(changes), decide(time), and then for each of transactions(edits): commit it, and say committed(it)
"""

from collections.abc import Iterator

from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.edit import Edit
from meshctl.model.leading import MeshTime
from meshctl.sched.batches import Chain, batches
from meshctl.sched.scheduler import Scheduler


class Term:
    def __init__(self, leader: str) -> None:
        self.scheduler = Scheduler(leader)
        self.doc = self.scheduler.view.doc
        self._now = 0.0
        self._behind: float | None = None  # mesh time, behind the leader's own clock
        self._chain = Chain(MeshTime(), 0)

    @property
    def faults(self) -> list[Exception]:
        """What the last decision caught, and went on after."""
        return self.scheduler.faults

    @property
    def knows_last_seq(self) -> bool:
        return bool(self.doc.table(MeshTime))

    def absorb(self, changes: list[Change], *, complete: bool = False) -> None:
        """`complete`: they are a listing that replaces all that was known."""
        self.scheduler.absorb(self.doc.changes_to(changes) if complete else changes)

    def decide(self, own_time: float) -> list[Edit]:
        """Mesh time goes on from where it was last saved."""
        if self._behind is None:
            self._behind = own_time - max(self.doc.mesh_time.now, *self.doc.budget.starts, 0.0)
        self._now = round(own_time - self._behind, 6)
        return self.scheduler.step((), self._now)

    def transactions(self, edits: list[Edit], wall: float, last_seq: int | None = None) -> Iterator[Edit]:
        """Each rests on the one before it. `last_seq` is the newest note's, for a term that does not know it."""
        saved = self.doc.mesh_time if last_seq is None else replace(self.doc.mesh_time, note_seq=last_seq)
        self._chain = Chain(saved, self.doc.revision_of(saved.key))
        return (self._chain.link(batch, self._now, wall) for batch in batches(edits))

    def committed(self, batch: Edit, revision: int) -> None:
        self._chain.committed(batch, revision)
        self.scheduler.committed(batch.notes)
