"""`move`, `pin` and `unpin`."""

import time
from contextlib import closing

import click

from meshctl.cli.options import client, store_options
from meshctl.cli.render.output import complain, say
from meshctl.cli.render.progress import NO_LEADER, MoveDisplay


@click.command()
@click.argument("program")
@click.argument("member")
@click.option("--wait", is_flag=True, help="Show progress, and exit 0 only if the move succeeded.")
@store_options()
def move(program: str, member: str, wait: bool) -> None:
    """Move a program, with its state, to a member.

    PROGRAM:INDEX names one replica. Naming the member that it is on withdraws a move that has not begun.
    """
    mesh, there = client(), f"{program} is already on {member}"
    if wait:
        with closing(MoveDisplay(time.monotonic)) as display:
            verdict = mesh.move(program, member, display.show)
        say(verdict.text if verdict else there)
    elif mesh.request_move(program, member):
        say(f"asked for {program} to move to {member}; `meshctl notes -f` follows it")
        if mesh.leader() is None:
            complain(NO_LEADER)
    else:
        say(there)


@click.command()
@click.argument("program")
@click.argument("members", nargs=-1, required=True)
@store_options()
def pin(program: str, members: tuple[str, ...]) -> None:
    """Keep a program on these members, and move it if need be."""
    client().pin(program, members)
    say(f"{program} is pinned to {', '.join(members)}")


@click.command()
@click.argument("program")
@store_options()
def unpin(program: str) -> None:
    """Let a pinned program go anywhere again."""
    say(f"{program} is no longer pinned" if client().unpin(program) else f"{program} was not pinned")
