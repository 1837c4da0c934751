"""One term of a leader: the loop around the real scheduler."""

import math

from meshctl.model.document import Change
from meshctl.model.edit import Edit
from meshctl.model.leading import Leader, MeshTime
from meshctl.model.programs import Instance
from meshctl.sched.batches import Chain, batches
from meshctl.sched.scheduler import Scheduler
from tests.simulator.link import Link, Watch
from tests.simulator.store import Txn
from tests.simulator.timeline import Life, Steps

# A leader may always be slow, so ticks that find nothing to do are spaced out.
_LONGEST_TICK_S = 8.0
_WAKES = ("d/alive/", "d/outcome/", "d/program/", "d/marks/", "d/control/", "l/request/", "l/group/")


def _is_urgent(change: Change) -> bool:
    rank = change.record if isinstance(change.record, Instance) else None
    return change.key.startswith(_WAKES) or bool(rank and (rank.part or rank.master_port))


class Term:
    def __init__(self, name: str, link: Link, life: Life, revision: int, max_keys: int) -> None:
        self.revision = revision  # that created its key
        self._name, self._link, self._life, self._time, self._max_keys = name, link, life, link.time, max_keys
        self._scheduler = Scheduler(name)
        self._doc = self._scheduler.view.doc
        self._inbox: dict[str, Change] = {}  # the latest for each key
        self._offset: float | None = None
        self._last_commit = 0
        self._committing = self._over = False
        self._due_at = math.inf
        self._tick_s = 1.0
        self.watch = Watch(link, life, "", self._take)

    def end(self) -> None:
        if not self._over:
            self._over = True
            self.watch.close()

    def _take(self, changes: list[Change], complete: bool) -> None:
        if complete:
            self._inbox, changes = {}, self._doc.changes_to(changes)
        self._inbox.update((change.key, change) for change in changes)
        if any(_is_urgent(change) and change.revision != self._last_commit for change in changes):
            self._step_in(self._time.about(0.05))
        if not all(isinstance(change.record, MeshTime) for change in changes):
            self._tick_s = 1.0
            self._step_in(self._time.about(1.5))

    def _step_in(self, delay_s: float) -> None:
        if (at := self._time.now + delay_s) < self._due_at:
            self._due_at = at
            self._life.after(delay_s, lambda: self._step() if self._due_at == at else None)

    def _step(self) -> None:
        self._due_at = math.inf
        if self._over:
            return
        if self._committing or self.watch.revision < self._last_commit:
            self._step_in(0.2)
            return
        self._scheduler.absorb(self._inbox.values())
        self._inbox = {}
        if self._doc.revision_of(Leader.key_of()) != self.revision:
            self.end()
            return
        if self._offset is None:
            self._offset = self._doc.mesh_time.now - self._time.now
        now = self._time.now + self._offset
        self._time.counts["leader steps"] += 1
        if edits := self._scheduler.step((), now):
            self._committing = True
            chain = Chain(self._doc.mesh_time, self._doc.revision_of(MeshTime.key_of()))
            self._life.spawn("lead", self._commit(edits, chain, now, self._time.now))
        self._tick_s = min(self._tick_s * 2, _LONGEST_TICK_S)
        self._step_in(self._tick_s)

    def _commit(self, edits: list[Edit], chain: Chain, now: float, decided_at: float) -> Steps[None]:
        for batch in batches(edits, self._max_keys):
            txn = Txn(chain.link(batch, now, 0.0), self._name, decided_at, term=self.revision)
            if not (revision := (yield from self._link.commit(txn))):
                self._step_in(self._time.about(0.5))
                break
            chain.committed(batch, revision)
            self._last_commit = revision
        else:
            self._scheduler.committed()
        self._committing = False
