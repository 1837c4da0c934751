"""How much each kind of note stands out."""

from meshctl.model.notes import Note

_COLOURS = {
    **dict.fromkeys(("move_done", "member_up", "recovered", "group_reformed"), "green"),
    **dict.fromkeys(("busy", "unplaced", "paused", "warning", "group_proposed", "group_reforming"), "yellow"),
    **dict.fromkeys(("move_failed", "member_down", "lost"), "red"),
    "command": "cyan",
}


def note_colour(note: Note) -> str | None:
    return _COLOURS.get(note.kind)
