"""`top`: the mesh, live."""

import sys
from contextlib import suppress

import click
import msgspec
import trio

from meshctl.cli.commands.notes import note_json
from meshctl.cli.commands.sched import sched_json
from meshctl.cli.options import client, json_option, mesh_name, store_options, store_settings
from meshctl.cli.render.output import is_terminal, say_json
from meshctl.client.overview import Overview


@click.command()
@json_option
@store_options()
def top(as_json: bool) -> None:
    """Watch load, candidates, moves and notes, live.

    Press q to leave. Off a terminal it prints one frame.
    """
    if as_json:
        view = _first_overview()
        whole = {"sched": sched_json(view.sched), "notes": list(map(note_json, view.notes))}
        say_json(msgspec.to_builtins(view) | whole)
        return
    from meshctl.cli.top import screen  # late: `--help` imports this module, and does not need Rich

    if not is_terminal(sys.stdout):
        screen.print_once(_first_overview())
    elif ended_by := trio.run(screen.show_live, store_settings(), mesh_name()):
        click.get_current_context().exit(128 + ended_by)


class _Seen(Exception):
    pass


def _first_overview() -> Overview:
    seen: list[Overview] = []

    def keep(view: Overview) -> None:
        seen.append(view)
        raise _Seen

    with suppress(_Seen):
        client().follow_overview(keep)
    return seen[0]
