"""`recover`, and `member` with its commands."""

from collections.abc import Sequence
from functools import partial

import click

from meshctl.cli.options import client, store_options
from meshctl.cli.render.output import say
from meshctl.model.errors import BadInput, MeshError

_yes_option = click.option("--yes", is_flag=True, help="Accept the loss, and vouch that the old holder is off.")


@click.command()
@click.argument("program")
@click.option("--from", "source", metavar="MEMBER", help="Start on this member's copy. Default: the newest whole one.")
@click.option(
    "--epoch", type=click.IntRange(min=0), metavar="N", help="With --from: its copy of this epoch, not its newest."
)
@click.option("--empty", is_flag=True, help="Start on empty state.")
@_yes_option
@store_options()
def recover(program: str, source: str | None, epoch: int | None, empty: bool, yes: bool) -> None:
    """Start a lost program elsewhere, on a copy that survives.

    With --from, a program that is not lost goes back to an earlier copy. Without --yes it only says what would be lost.
    """
    if source is not None and empty:
        raise BadInput("--from and --empty contradict each other")
    if not client().recover(program, partial(_consent, yes), source=source, empty=empty, epoch=epoch):
        raise MeshError("nothing was changed; if the old holder is off and you accept this, repeat with --yes")
    say(f"recovered {program}")


@click.group()
@store_options()
def member() -> None:
    """Remove a member that is gone, accept a copy in its place, or label one."""


@member.command()
@click.argument("name")
@_yes_option
@store_options()
def forget(name: str, yes: bool) -> None:
    """Remove a member that is down, and recover all that it holds.

    Without --yes it only says what would be lost.
    """
    if not client().forget(name, partial(_consent, yes)):
        raise MeshError(f"nothing was changed; if {name} is off for good and you accept this, repeat with --yes")
    say(f"forgot {name}")


@member.command()
@click.argument("name")
@_yes_option
@store_options()
def accept(name: str, yes: bool) -> None:
    """Let a copy of a member's data directory join in its place.

    Without --yes it only says what would be lost.
    """
    if not client().accept(name, partial(_consent, yes)):
        raise MeshError(f"nothing was changed; if nothing runs where {name} last was, repeat with --yes")
    say(f"the next agent that joins as {name} is accepted")


@member.command()
@click.argument("name")
@click.argument("labels", metavar="[KEY=VALUE]...", nargs=-1)
@store_options()
def label(name: str, labels: Sequence[str]) -> None:
    """In a mesh with roles, give a member these labels, in place of those it has."""
    from meshctl.cli.commands.access import set_labels  # not at the top: the other commands start sooner

    say(f"labelled {name}" if set_labels(name, labels) else f"{name} has these labels already")


def _consent(yes: bool, losses: Sequence[str]) -> bool:
    for loss in losses or ["no program's state would be lost"]:
        say(loss)
    return yes
