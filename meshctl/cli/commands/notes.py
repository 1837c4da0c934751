"""`notes`: what the mesh did, or why it did not."""

from datetime import UTC, datetime
from typing import Any, get_args

import click
from msgspec.structs import asdict

from meshctl.cli.options import client, json_option, parsed_by, store_options
from meshctl.cli.render.output import complain, say, say_json
from meshctl.model.errors import BadInput
from meshctl.model.fields import integer
from meshctl.model.notes import Kind, Note
from meshctl.model.quantities import parse_duration
from meshctl.wording.notes import note_colour

_MAX_SEQ = 10**15
_KIND_WIDTH = max(map(len, get_args(Kind)))


def _seq_or_age(text: str) -> tuple[int | None, float | None]:
    try:
        float(text)
    except ValueError:
        return None, parse_duration(text)
    try:
        return integer(0, _MAX_SEQ)(text), None
    except BadInput as error:
        raise BadInput(f'{error}; give the number of a note, or an age with its unit, as in "12h"') from None


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Go on printing new notes, through outages and takeovers.")
@click.option("--kind", "kinds", metavar="KIND", multiple=True, help="Only those of this kind; may be repeated.")
@click.option("--program", metavar="NAME", help="Only those about this program.")
@click.option("--member", metavar="NAME", help="Only those about this member, with moves onto it and off it.")
@click.option(
    "--since",
    metavar="SEQ|DURATION",
    callback=parsed_by(_seq_or_age),
    help="Only those after the note with this number, or at most this old, as in 12h.",
)
@click.option("-n", "--last", metavar="N", type=click.IntRange(0), help="Only the last N of them.")
@json_option
@store_options()
def notes(follow: bool, since: tuple[int | None, float | None] | None, as_json: bool, **filters: Any) -> None:
    """Show what the mesh and its operators did, or why the mesh did not."""
    seq, age_s = since or (None, None)
    show = _show_json if as_json else _show_line
    if follow:
        client().follow_notes(show, seq, age_s=age_s, warn=complain, **filters)
    for note in client().notes(seq, age_s=age_s, warn=complain, **filters):
        show(note)


def note_json(note: Note) -> dict[str, object]:
    time = datetime.fromtimestamp(note.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields = {"from" if name == "source" else name: value for name, value in asdict(note).items()}
    return {"seq": note.seq, "time": None, **fields} | {"time": time}


def _show_json(note: Note) -> None:
    say_json(note_json(note))


def _show_line(note: Note) -> None:
    time = datetime.fromtimestamp(note.time)
    say(f"{note.seq:>5} {time:%m-%d %H:%M:%S} {note.kind:<{_KIND_WIDTH}} {note.text}", note_colour(note))
