"""`group`: lockstep groups."""

import click

from meshctl.cli.options import client, store_options
from meshctl.cli.render.output import say


@click.group()
@store_options()
def group() -> None:
    """Re-form a lockstep group."""


@group.command()
@click.argument("program")
@store_options()
def reform(program: str) -> None:
    """Commit the members that are proposed for a group.

    Its ranks stop together, those that change member are moved or replaced, and all start again as a new epoch.
    """
    say(f"re-forming {program} on {', '.join(client().reform(program))}")
