"""Telling the mesh what runs and lies here, whenever that changes."""

from collections.abc import Callable, Mapping

import trio

from meshctl.agent.member.bookmark import Bookmark
from meshctl.agent.member.session import Session
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.agent.standby.copies import StandbyCopies
from meshctl.model.edit import Edit
from meshctl.model.members import Leftover, Report
from meshctl.model.standbys import Standby
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.reports import leftovers_edit, report_edit, report_of, standbys_edit

MIN_REPORT_GAP_S = 0.02


class Reporter:
    """For one session, once the view includes its join.

    Leftovers are written before the report that leaves them out, so the store lists every copy at every moment.
    Each write is conditional on the last report, so none can land late.
    """

    def __init__(
        self,
        view: View,
        has: Callable[[], LocalState],
        problems: Callable[[], Mapping[str, str]],
        session: Session,
        bookmark: Bookmark,
        standbys: StandbyCopies,
    ) -> None:
        self._standbys = standbys
        self._view, self._has, self._problems, self._bookmark = view, has, problems, bookmark
        self._sent, self._revision = session.report, session.revision
        self._in_doubt = False  # a write that failed may still commit

    async def run(self) -> None:
        view, retry, compared = self._view, Retry("report what runs here"), False
        checked = view.listings
        while True:
            change = view.bell.next_ring
            async with retry:
                if (listings := view.listings) != checked:
                    await self._check_last_report()
                    checked = listings
                if not compared:
                    await self._compare()
                    compared = True
                if not await self._write_next():
                    await change.wait()

    async def _check_last_report(self) -> None:
        """A restore may have taken it, and nothing that the view shows."""
        key = Report.key_of(self._view.member)
        if 0 < (await self._view.mesh.read_keys([key])).revision_of(key) < self._revision:
            self._view.find_store_behind()

    async def _compare(self) -> None:
        view = self._view
        stored = await view.mesh.read_spans([Leftover.span_of(view.member), Standby.span_of(view.member)])
        view.inventory.refresh(view.doc, self._has())
        view.inventory.compare({each.id: each for each in stored.leftovers.values()})
        self._standbys.refresh()
        view.listing.compare(stored.table(Standby).values())

    async def _write_next(self) -> bool:
        """Returns whether there was anything to write."""
        return any([await self._write_next_report(), await self._write_standbys()])

    async def _write_standbys(self) -> bool:
        view = self._view
        self._standbys.refresh()
        if not (batch := view.listing.next_batch()):
            return False
        edit = standbys_edit(view.doc, view.member, batch)
        if await self._commit(edit.overwrite(self._sent) if self._in_doubt else edit):
            view.listing.listed(batch)
            view.bell.ring()
        return True

    async def _write_next_report(self) -> bool:
        doc, inventory, has = self._view.doc, self._view.inventory, self._has()
        inventory.refresh(doc, has)
        if inventory.unlisted:
            edit, batch = leftovers_edit(doc, has.member, inventory)
            if await self._commit(edit.overwrite(self._sent) if self._in_doubt else edit):
                inventory.listed(batch)
            return True
        if inventory.is_behind:
            return False
        report = report_of(doc, has, inventory, self._problems())
        if report == self._sent and not self._in_doubt:
            return False
        if await self._commit(report_edit(doc, self._sent, report)):
            self._sent = report
        await trio.sleep(MIN_REPORT_GAP_S)
        return True

    async def _commit(self, edit: Edit) -> bool:
        mesh, key = self._view.mesh, Report.key_of(self._view.member)
        edit.expects[key], self._in_doubt = self._revision, True
        if (committed := await mesh.commit(edit)) is None:
            self._revision = (await mesh.read_keys([key])).revision_of(key)
            return False
        self._in_doubt = False
        if key in edit.writes:
            self._revision = committed
            self._bookmark.move_to(committed)
        return True
