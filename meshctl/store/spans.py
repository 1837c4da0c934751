"""A document of a few spans of keys, where which spans are wanted changes."""

from collections.abc import Callable, Collection

import trio

from meshctl.base.bell import Bell
from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.members import Report
from meshctl.model.record import Span, one_key, whole_table
from meshctl.store.mesh import MeshStore

# With more members, one watch of all reports costs less than one each.
MAX_REPORT_WATCHES = 8


class SpanWatch:
    """Its document stands still through an outage. Its watches are separate, so one may be a moment behind another."""

    def __init__(self, mesh: MeshStore, doc: Document, bell: Bell, wanted: Callable[[], set[Span]]) -> None:
        self.doc, self.bell = doc, bell
        self._mesh, self._wanted = mesh, wanted
        self._watches: dict[Span, trio.CancelScope] = {}
        self._listed: set[Span] = set()

    def is_complete(self) -> bool:
        return self._wanted() <= self._listed

    def adjust_watches(self, nursery: trio.Nursery) -> None:
        wanted = self._wanted()
        for span in self._watches.keys() - wanted:
            self._watches.pop(span).cancel()
            self._listed.discard(span)
            self._forget(span)
        for span in wanted - self._watches.keys():
            self._watches[span] = trio.CancelScope()
            nursery.start_soon(self._watch, span, self._watches[span], nursery)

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


def reports_of(members: Collection[str]) -> set[Span]:
    if len(members) > MAX_REPORT_WATCHES:
        return {whole_table(Report)}
    return {one_key(Report.key_of(member)) for member in members}
