"""Telling the mesh what runs and lies here, whenever that changes."""

from collections.abc import Callable

import trio

from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.model.members import Report
from meshctl.sched.worker.reports import report_edit

MIN_REPORT_GAP_S = 0.02


async def keep_reporting(view: View, present: Callable[[], Report], sent: Report, revision: int) -> None:
    """The session began with `sent`, at `revision`. Each write is conditional on the last, so none can land late."""
    retry, settled = Retry("report what runs here"), True
    while True:
        change = view.bell.next_ring
        report = present()
        if settled and report == sent:
            await change.wait()
            continue
        async with retry.logged():
            settled = False  # a write that fails may still commit
            edit = report_edit(view.doc, sent, report)
            edit.expects[report.key] = revision
            if committed := await view.mesh.commit(edit):
                sent, revision, settled = report, committed, True
            else:
                revision = (await view.mesh.read_keys([report.key])).revision_of(report.key)
        await trio.sleep(MIN_REPORT_GAP_S)
