"""`notes`: what the mesh did, or why it did not."""

from datetime import UTC, datetime
from typing import get_args

import click
from msgspec.structs import asdict

from meshctl.cli.options import client, json_option, store_options
from meshctl.cli.render.output import complain, say, say_json
from meshctl.model.names import check_name, split_instance
from meshctl.model.notes import Kind, Note

_MAX_SEQ = 10**15
_KIND_WIDTH = max(map(len, get_args(Kind)))
_COLOURS = {
    **dict.fromkeys(("move_done", "member_up", "recovered", "group_reformed"), "green"),
    **dict.fromkeys(("busy", "unplaced", "paused", "warning", "group_proposed", "group_reforming"), "yellow"),
    **dict.fromkeys(("move_failed", "member_down", "lost"), "red"),
}


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Go on printing new notes, through outages and takeovers.")
@click.option("--program", metavar="NAME", help="Only those about this program.")
@click.option("--member", metavar="NAME", help="Only those about this member.")
@click.option("--since", metavar="SEQ", type=click.IntRange(0, _MAX_SEQ), help="Only those after this one.")
@json_option
@store_options()
def notes(follow: bool, program: str | None, member: str | None, since: int | None, as_json: bool) -> None:
    """Show what the mesh did, or why it did not."""
    program = None if program is None else split_instance(program)[0]
    member = None if member is None else check_name("member", member)
    last = since

    def show(note: Note) -> None:
        nonlocal last
        if last is not None and note.seq > last + 1:
            complain(f"notes {last + 1} to {note.seq - 1} are no longer kept")
        last = note.seq
        if program in (None, note.program) and member in (None, note.member):
            (_show_json if as_json else _show_line)(note)

    if follow:
        client().follow_notes(show, since or 0)
    for note in client().notes(since or 0):
        show(note)


def note_colour(note: Note) -> str | None:
    return _COLOURS.get(note.kind)


def note_json(note: Note) -> dict[str, object]:
    time = datetime.fromtimestamp(note.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"seq": note.seq, "time": None, **asdict(note)} | {"time": time}


def _show_json(note: Note) -> None:
    say_json(note_json(note))


def _show_line(note: Note) -> None:
    time = datetime.fromtimestamp(note.time)
    say(f"{note.seq:>5} {time:%m-%d %H:%M:%S} {note.kind:<{_KIND_WIDTH}} {note.text}", note_colour(note))
