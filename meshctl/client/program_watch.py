"""Following one program: its own records and the members, and for its readiness the moves and its holders' reports."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from meshctl.base.bell import Bell
from meshctl.model.document import Document
from meshctl.model.errors import StoreUnreachable, unwrapped
from meshctl.model.members import Alive, Member
from meshctl.model.moves import Move, Outcome
from meshctl.model.names import split_instance
from meshctl.model.programs import Instance, Program, ProgramHistory
from meshctl.model.record import Span, one_key, whole_table
from meshctl.sched.commands import operators
from meshctl.store.interface import DEADLINE_S
from meshctl.store.mesh import MeshStore
from meshctl.store.spans import SpanWatch, reports_of


class Watched:
    """A program, or one replica of it, in a document that someone keeps up to date."""

    def __init__(self, doc: Document, bell: Bell, reference: str) -> None:
        self.doc, self.bell = doc, bell
        self.name, self.index = split_instance(reference)

    @property
    def program(self) -> Program | None:
        return self.doc.programs.get(self.name)

    @property
    def instances(self) -> list[Instance]:
        """Those that the reference names and that have a holder, by index."""
        replicas = sorted(self.doc.replicas_of(self.name).items())
        return [each for index, each in replicas if each.holder and self.index in (None, index)]


class ProgramWatch(SpanWatch, Watched):
    def __init__(self, mesh: MeshStore, doc: Document, reference: str, readiness: bool) -> None:
        Watched.__init__(self, doc, Bell(), reference)
        SpanWatch.__init__(self, mesh, doc, self.bell, self._spans)
        self._readiness = readiness

    def _spans(self) -> set[Span]:
        replicas = Instance.key_of(self.name)
        own = {one_key(Program.key_of(self.name)), (f"{replicas}:", f"{replicas};")}
        spans = own | {whole_table(Member), whole_table(Alive)}
        if not self._readiness:
            return spans
        holders = {each.holder for each in self.instances if each.holder}
        return spans | {whole_table(Move), whole_table(Outcome)} | reports_of(holders)


@asynccontextmanager
async def watching(mesh: MeshStore, reference: str, *, readiness: bool = True) -> AsyncIterator[ProgramWatch]:
    """Needs the store at its start, and then rides out outages."""
    name = split_instance(reference)[0]
    doc = await mesh.read_keys([Program.key_of(name), ProgramHistory.key_of(name)])
    if name not in doc.programs:
        doc = await mesh.read(Program)  # to suggest another
    operators.find_replicas(doc, reference)
    async with _following(mesh, watch := ProgramWatch(mesh, doc, reference, readiness)):
        yield watch


def tasks_span(kind: type[Program | Instance], array: str) -> Span:
    return kind.key_of(f"{array}."), kind.key_of(f"{array}/")


@asynccontextmanager
async def watching_array(mesh: MeshStore, name: str) -> AsyncIterator[SpanWatch]:
    tasks = {tasks_span(Program, name), tasks_span(Instance, name)}
    watch = SpanWatch(mesh, Document(), Bell(), lambda: tasks | {whole_table(Member), whole_table(Alive)})
    async with _following(mesh, watch):
        yield watch


@asynccontextmanager
async def _following(mesh: MeshStore, watch: SpanWatch) -> AsyncIterator[None]:
    with unwrapped():
        async with trio.open_nursery() as nursery:
            watch.adjust_watches(nursery)
            with trio.move_on_after(2 * DEADLINE_S):
                await watch.bell.until(watch.is_complete)
            if not watch.is_complete():
                raise StoreUnreachable(f"cannot reach the store {mesh.store.name}: it has stopped answering")
            yield
            nursery.cancel_scope.cancel()
