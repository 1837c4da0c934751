"""Following one program: its own records and the members, and for its readiness the moves and its holders' reports."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from meshctl.base.bell import Bell
from meshctl.model.document import Change, Document
from meshctl.model.errors import StoreUnreachable, unwrapped
from meshctl.model.members import Alive, Member, Report
from meshctl.model.moves import Move, Outcome
from meshctl.model.names import split_instance
from meshctl.model.programs import Instance, Program, ProgramHistory
from meshctl.model.record import Record
from meshctl.sched.commands import operators
from meshctl.store.interface import DEADLINE_S
from meshctl.store.mesh import MeshStore

# With more holders, one watch of all reports costs less than one each.
MAX_REPORT_WATCHES = 8

Span = tuple[str, str]


class ProgramWatch:
    """Its document stands still through an outage. Its watches are separate, so one may be a moment behind another."""

    def __init__(self, mesh: MeshStore, doc: Document, reference: str, readiness: bool) -> None:
        self.doc, self.bell = doc, Bell()
        self.name, self.index = split_instance(reference)
        self._mesh, self._readiness = mesh, readiness
        self._watches: dict[Span, trio.CancelScope] = {}
        self._listed: set[Span] = set()

    @property
    def program(self) -> Program | None:
        return self.doc.programs.get(self.name)

    @property
    def instances(self) -> list[Instance]:
        """Those that the reference names and that have a holder, by index."""
        replicas = sorted(self.doc.replicas_of(self.name).items())
        return [each for index, each in replicas if each.holder and self.index in (None, index)]

    def is_complete(self) -> bool:
        return self._spans() <= self._listed

    def adjust_watches(self, nursery: trio.Nursery) -> None:
        wanted = self._spans()
        for span in self._watches.keys() - wanted:
            self._watches.pop(span).cancel()
            self._listed.discard(span)
            self._forget(span)
        for span in wanted - self._watches.keys():
            self._watches[span] = trio.CancelScope()
            nursery.start_soon(self._watch, span, self._watches[span], nursery)

    def _spans(self) -> set[Span]:
        replicas = Instance.key_of(self.name)
        spans = {
            _only(Program.key_of(self.name)),
            (f"{replicas}:", f"{replicas};"),
            _all(Member),
            _all(Alive),
        }
        if not self._readiness:
            return spans
        spans |= {_all(Move), _all(Outcome)}
        holders = {each.holder for each in self.instances if each.holder}
        if len(holders) > MAX_REPORT_WATCHES:
            return spans | {_all(Report)}
        return spans | {_only(Report.key_of(holder)) for holder in holders}

    async def _watch(self, span: Span, scope: trio.CancelScope, nursery: trio.Nursery) -> None:
        with scope:
            async with self._mesh.follow(span) as updates:
                async for update in updates:
                    if scope.cancel_called:
                        return
                    if update.complete:
                        self._forget(span)
                    for change in update.changes:
                        self.doc.apply(change)
                    self._listed.add(span)
                    self.adjust_watches(nursery)
                    self.bell.ring()

    def _forget(self, span: Span) -> None:
        for key in [key for key in self.doc.entries if span[0] <= key < span[1]]:
            self.doc.apply(Change(key, None, 0))


@asynccontextmanager
async def watching(mesh: MeshStore, reference: str, *, readiness: bool = True) -> AsyncIterator[ProgramWatch]:
    """Needs the store at its start, and then rides out outages."""
    name = split_instance(reference)[0]
    doc = await mesh.read_keys([Program.key_of(name), ProgramHistory.key_of(name)])
    if name not in doc.programs:
        doc = await mesh.read(Program)  # to suggest another
    operators.find_replicas(doc, reference)
    watch = ProgramWatch(mesh, doc, reference, readiness)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            watch.adjust_watches(nursery)
            with trio.move_on_after(2 * DEADLINE_S):
                await watch.bell.until(watch.is_complete)
            if not watch.is_complete():
                raise StoreUnreachable(f"cannot reach the store {mesh.store.name}: it has stopped answering")
            yield watch
            nursery.cancel_scope.cancel()


def _only(key: str) -> Span:
    return key, f"{key} "  # no name has a space, or anything that sorts before one


def _all(kind: type[Record]) -> Span:
    return f"{kind.TABLE}/", f"{kind.TABLE}0"
