"""`state get` and `state put`."""

import click

from meshctl.cli.options import client, store_options
from meshctl.cli.render.output import complain, say
from meshctl.model.quantities import format_size


@click.group()
@store_options()
def state() -> None:
    """Take a copy of a program's state out, or bring data in."""


@state.command()
@click.argument("program")
@click.argument("directory", metavar="DIR")
@click.option("--changed", is_flag=True, help="Only what it has made or changed, and not the files that it was given.")
@store_options()
def get(program: str, directory: str, changed: bool) -> None:
    """Copy a program's state into a new or empty directory.

    A running program is frozen for a moment, so the copy is what a crash at that instant would have left.
    While its member is down, a standby's copy is taken. Each task of an array gets a directory in DIR.
    """
    size = client().get_state(program, directory, warn=complain, changed=changed)
    say(f"copied {format_size(size)} from {program} to {directory}")


@state.command()
@click.argument("program")
@click.argument("directory", metavar="DIR")
@click.option("--replace", is_flag=True, help="Set aside the state that it has.")
@store_options()
def put(program: str, directory: str, replace: bool) -> None:
    """Make a copy of a directory the state of a stopped program."""
    client().put_state(program, directory, replace=replace)
    say(f"{program} has the state from {directory}; `meshctl start` runs it")
