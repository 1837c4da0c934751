"""The table of programs, and one program's own view."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from meshctl.client import MeshError
from meshctl.client.narrowing import narrowed
from meshctl.client.overview import Overview
from meshctl.model.programs import instance_id
from meshctl.web.views.frame import Frame, Query, View, matching, paged
from meshctl.wording.remarks import COLOURS, Line, gravity, lines_of, tally, use_cells
from meshctl.wording.scheduling import SCORE_HEADINGS, explanation, score_cells

if TYPE_CHECKING:
    from meshctl.sched.explain import Scores

PER_PAGE = 20
_MOST_SCORES = 10


def programs_view(frame: Frame, query: Query) -> View:
    lines = frame.lines
    if query.programs:
        described = ((line, f"{line.label} {line.state} {line.member} {line.remark}") for line in lines)
        return _table(frame.view, lines, matching(query.programs, described), query)
    return _table(frame.view, lines, lines, query)


def program_view(frame: Frame, query: Query) -> View:
    """An array's rows are its tasks."""
    whole = frame.view.status
    try:
        mesh = narrowed(whole, [(query.program, None)])
    except MeshError as error:
        return {"missing": str(error)}
    lines = lines_of(mesh, history=True, singly=mesh.programs)
    return _table(frame.view, lines, lines, query) | {
        "is_array": query.program not in mesh.programs,
        "targets": [name for name, member in whole.members.items() if member.up],
    }


def scores_view(scores: "Scores") -> View:
    """The best members, and the one that it is on."""
    rows = [row for at, row in enumerate(scores.members) if at < _MOST_SCORES or row.current]
    return {
        "lines": explanation(scores),
        "headings": SCORE_HEADINGS,
        "rows": list(map(score_cells, rows)),
        "more": len(scores.members) - len(rows),
    }


def _table(view: Overview, lines: Sequence[Line], found: Sequence[Line], query: Query) -> View:
    """On one page the rows keep their places. On several, those that need attention come first."""
    if len(found) > PER_PAGE:
        pressing = sorted((line for line in found if line.pressing), key=lambda line: gravity(line.state))
        found = pressing + [line for line in found if not line.pressing]
    shown, paging = paged(found, query.programs_page, PER_PAGE)
    return {
        "total": len(lines),
        "tally": tally("instance", (line.state for line in lines)),
        "paging": paging,
        "rows": [_row(view, line) for line in shown],
    }


def _row(view: Overview, line: Line) -> View:
    id = instance_id(line.program, line.instance.index) if line.instance else ""
    cpu, mem = use_cells(view.instance_use.get(id))
    return {
        "program": line.program,
        "label": line.label,
        "instance": id if line.instance and line.instance.member else None,
        "state": {"text": line.state, "colour": COLOURS[line.state]},
        "member": line.member,
        "cpu": cpu,
        "mem": mem,
        "remark": line.remark,
    }
