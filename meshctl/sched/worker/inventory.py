"""A member's instances, sorted into the live and those at rest, and kept so by the change.

The member's loops go over the live ones. One at rest costs work only when it changes: it then waits in a queue for
each loop that has to look at it.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from itertools import islice

from meshctl.model.change import Change
from meshctl.model.copies import Copy
from meshctl.model.document import Document
from meshctl.model.leading import CatchUp
from meshctl.model.members import Leftover
from meshctl.model.moves import Move
from meshctl.model.process import Process
from meshctl.model.programs import Erasure, Instance, Program
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.resting import instances_here, is_live, leftover_of, whole_copies

# So many at rest are worked on at a time.
VISITS = 32
# So many are sorted in one refresh, so that a long past does not keep an agent from renewing its lease.
SORTS = 2000

Queue = dict[str, None]  # a set of instances that keeps its order


class Inventory:
    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        """`on_change` is called when a refresh has found something."""
        self.live: set[str] = set()
        self.leftovers: dict[str, Leftover] = {}  # as the store should have them
        self.last_runs: dict[str, Process] = {}  # of those at rest that are held here
        self.sizes: dict[str, dict[Copy, int]] = {}  # of those at rest, measured since they came to it
        self.unvisited: Queue = {}  # by the worker
        self.unlisted: Queue = {}  # their leftovers differ from the store's
        self.unmeasured: Queue = {}
        self._touched: Queue = {}
        self._all_touched = True
        self._on_change = on_change

    def touch(self, *ids: str) -> None:
        """For a change on the member's disk."""
        self._touched |= dict.fromkeys(ids)

    def follow(self, doc: Document, change: Change, undo: Change) -> None:
        """For a change that has been applied to the document."""
        record = change.record or undo.record
        if undo.error or isinstance(record, CatchUp):  # it may have been about any of them
            self._all_touched = True
        elif isinstance(record, Instance):
            self._touched[record.ident] = None
        elif isinstance(record, Program):
            self.touch(*(each.ident for each in doc.replicas_of(record.name).values()))
        elif isinstance(record, Move):
            self.touch(*record.instances)
        elif isinstance(record, Erasure):
            self.touch(record.instance)

    def refresh(self, doc: Document, has: LocalState) -> None:
        if self._all_touched:
            self.touch(*sorted(instances_here(doc, has)))
        self.touch(*sorted(id for id in self.live.union(has.running) if is_live(doc, has, id) != (id in self.live)))
        touched, self._all_touched = list(islice(self._touched, SORTS)), False
        for id in touched:
            del self._touched[id]
            self._sort(doc, has, id)
        if touched:
            self._on_change()

    @property
    def is_behind(self) -> bool:
        """Whether it needs another refresh to be complete."""
        return bool(self._touched)

    def to_visit(self) -> list[str]:
        return [*self.live, *islice(self.unvisited, VISITS)]

    def visited(self, ids: Iterable[str], pending: Container[str], failing: Container[str]) -> bool:
        """`pending` have a step to take. Returns whether others are now due."""
        waiting = len(self.unvisited)
        for id in ids:
            if id in self.unvisited and (id not in pending or id in failing):
                del self.unvisited[id]
                if id in pending:  # to the back, so that it keeps no other from its turn
                    self.unvisited[id] = None
        return waiting > VISITS and len(self.unvisited) < waiting

    def measured(self, id: str, sizes: dict[Copy, int]) -> None:
        """For one that was taken from `unmeasured`. If it has been live since, the figures are void."""
        if id in self.sizes and id not in self.unmeasured:
            self.sizes[id] = sizes
            self.touch(id)

    def compare(self, stored: Mapping[str, Leftover]) -> None:
        """At the start of a session, with the leftovers that the store has, by instance."""
        self.unlisted = {id: None for id, each in self.leftovers.items() if each != stored.get(id)}
        surplus = {id: each for id, each in stored.items() if id not in self.leftovers}
        self.leftovers |= surplus
        self.touch(*surplus)

    def listed(self, written: Mapping[str, Leftover | None]) -> None:
        for id, leftover in written.items():
            if leftover == self.leftovers.get(id):
                self.unlisted.pop(id, None)

    def _sort(self, doc: Document, has: LocalState, id: str) -> None:
        held = doc.held_by(has.member).get(id)
        is_here = held is not None or id in has.copies or id in has.processes
        live = is_here and is_live(doc, has, id)
        self.live.discard(id)
        self.last_runs.pop(id, None)
        # A live one keeps the leftover that it has, or for a moment neither that nor the report would list it.
        if id in self.leftovers or (is_here and not live):
            self._list(id, leftover_of(doc, has, id))
        if live:
            self.live.add(id)
        if live or not is_here:
            for table in (self.unvisited, self.unmeasured, self.sizes):
                table.pop(id, None)
            return
        self.unvisited[id] = None
        if held and held.last_run:
            self.last_runs[id] = held.last_run
        if not self.sizes.setdefault(id, {}).keys() >= set(whole_copies(has, id)):
            self.unmeasured[id] = None

    def _list(self, id: str, leftover: Leftover | None) -> None:
        if leftover != self.leftovers.get(id):
            self.unlisted[id] = None
            if leftover:
                self.leftovers[id] = leftover
            else:
                del self.leftovers[id]
