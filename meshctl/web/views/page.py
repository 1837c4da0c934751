"""The whole page for one viewer."""

from typing import get_args

from meshctl.model.arrays import array_of
from meshctl.model.notes import Kind, Note
from meshctl.web.views.frame import Frame, Query, View, matching, paged
from meshctl.web.views.members import members_view
from meshctl.web.views.moves import moves_view
from meshctl.web.views.programs import program_view, programs_view
from meshctl.wording.mesh import NO_MEMBERS, NO_PROGRAMS, leader_text, warnings_of
from meshctl.wording.notes import note_colour
from meshctl.wording.remarks import pause_text

NOTES_PER_PAGE = 15
_MOST_WARNINGS = 5


def page_view(frame: Frame, query: Query) -> View:
    view, mesh = frame.view, frame.view.status
    warnings = warnings_of(mesh)
    if more := len(warnings[_MOST_WARNINGS:]):
        warnings[_MOST_WARNINGS:] = [f"and {more:,} more; `meshctl status --all` lists everything"]
    return {
        "number": frame.number,
        "time": view.time,
        "unreachable": view.unreachable,
        "mesh": mesh.mesh,
        "store": mesh.store,
        "leader": {"text": leader_text(mesh), "colour": None if mesh.leader else "yellow"},
        "pause": mesh.pause and pause_text(mesh.pause),
        "warnings": warnings,
        "hints": {"members": NO_MEMBERS, "programs": NO_PROGRAMS},
        "members": None if query.program else members_view(frame, query),
        "programs": program_view(frame, query) if query.program else programs_view(frame, query),
        "moves": moves_view(view, query.program),
        "notes": _notes_view(frame, query),
    }


def _notes_view(frame: Frame, query: Query) -> View:
    """The newest first."""
    notes = [note for note in reversed(frame.notes) if query.kind in ("", note.kind)]
    if query.program:
        is_array = query.program not in frame.view.status.programs
        notes = [note for note in notes if _concerns(note, query.program, is_array)]
    if query.notes:
        notes = matching(query.notes, ((note, f"{note.kind} {note.text}") for note in notes))
    shown, paging = paged(notes, query.notes_page, NOTES_PER_PAGE)
    return {"total": len(frame.notes), "kinds": sorted(get_args(Kind)), "paging": paging, "rows": [*map(_row, shown)]}


def _row(note: Note) -> View:
    kind = {"text": note.kind, "colour": note_colour(note)}
    return {"seq": note.seq, "time": note.time, "kind": kind, "text": note.text}


def _concerns(note: Note, program: str, is_array: bool) -> bool:
    names = (note.program or "", *note.programs)
    return program in names or (is_array and program in map(array_of, names))
