"""`apply`, `stop`, `start`, `restart`, `rm` and `wait`."""

from collections.abc import Iterable

import click

from meshctl.cli.inputs import read_input
from meshctl.cli.options import as_duration, client, json_option, store_options
from meshctl.cli.render.output import complain, say, say_json
from meshctl.client.values import Applied, FieldChange
from meshctl.client.waiting import Goal

_several = click.argument("programs", metavar="PROGRAM...", nargs=-1, required=True)


@click.command()
@click.argument("file")
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--stopped", is_flag=True, help="Leave its programs stopped.")
@json_option
@store_options()
def apply(file: str, dry_run: bool, stopped: bool, as_json: bool) -> None:
    """Create or update what a mesh file names.

    FILE is TOML or JSON; `-` reads standard input. Programs that it does not name are left alone.
    """
    applied = client().apply(*read_input(file), dry_run=dry_run, stopped=stopped)
    for warning in applied.warnings:
        complain(f"warning: {warning}")
    if as_json:
        say_json(applied)
    else:
        _show_applied(applied, dry_run)


@click.command()
@_several
@store_options()
def stop(programs: tuple[str, ...]) -> None:
    """Stop programs or arrays, and keep their state."""
    changed = client().stop(*programs)
    for program in programs:
        say(f"stopping {program}" if changed else f"{program} was told to stop already")


@click.command()
@_several
@store_options()
def start(programs: tuple[str, ...]) -> None:
    """Start stopped programs, or run finished jobs again.

    An array goes on, and its failed tasks run again. Those that are done run again only if all are.
    """
    changed = client().start(*programs)
    for program in programs:
        say(f"starting {program}" if changed else f"{program} is not stopped")


@click.command()
@click.argument("program")
@store_options()
def restart(program: str) -> None:
    """Restart a program's replicas, one at a time.

    Each keeps its state and its member. `meshctl wait` returns when all are ready again.
    """
    client().restart(program)
    say(f"restarting {program}")


@click.command()
@_several
@store_options()
def rm(programs: tuple[str, ...]) -> None:
    """Remove programs or arrays. Their state is kept for keep_copies_for."""
    client().remove(*programs)
    for program in programs:
        say(f"removed {program}; until keep_copies_for has passed, `apply` brings it back with its state")


@click.command()
@_several
@click.option("--for", "goal", type=click.Choice(["ready", "done"]), default="ready", help="Default: ready.")
@click.option("--timeout", metavar="DURATION", callback=as_duration, help="Exit 1 after this long. Default: never.")
@json_option
@store_options()
def wait(programs: tuple[str, ...], goal: Goal, timeout: float | None, as_json: bool) -> None:
    """Wait until every replica is ready, or a job or all of an array is done."""
    statuses = client().wait_for_all(programs, goal, timeout)
    if as_json:
        say_json(statuses if len(programs) > 1 else statuses[programs[0]])
        return
    for program in statuses:
        say(f"{program} is {goal}")


def _show_applied(applied: Applied, dry_run: bool) -> None:
    would = "would be " if dry_run else ""
    if applied.policy:
        say(f"policy: {would}updated")
        _show_fields(applied.policy)
    for change in applied.programs:
        say(f"{change.name}: {would}{change.action}" + (", with a restart" if change.restarts else ""))
        if dry_run or change.action == "updated":
            _show_fields(change.fields)
    if not applied.policy and not applied.programs:
        say("nothing to change")
    elif applied.unchanged:
        say(f"{len(applied.unchanged)} unchanged")


def _show_fields(fields: Iterable[FieldChange]) -> None:
    for field in fields:
        if field.old is not None:
            say(f"  - {field.key} = {field.old}", "red")
        if field.new is not None:
            say(f"  + {field.key} = {field.new}", "green")
