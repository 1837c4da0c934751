"""`cordon`, `uncordon`, `drain` and `owner`."""

import os
from collections.abc import Mapping

import click

from meshctl.agent.settings import default_name
from meshctl.cli.options import as_duration, client, store_options
from meshctl.cli.output import complain, say
from meshctl.cli.progress import NO_LEADER
from meshctl.client.values import DrainProgress, MemberStatus
from meshctl.model.errors import BadInput
from meshctl.model.quantities import format_duration

_member_option = click.option("--member", metavar="NAME", help="Default: the member on this machine.")


@click.command()
@click.argument("member")
@store_options()
def cordon(member: str) -> None:
    """Keep new programs off a member."""
    client().cordon(member)
    say(f"{member} is cordoned: what runs there stays, and nothing new arrives")


@click.command()
@click.argument("member")
@store_options()
def uncordon(member: str) -> None:
    """End a cordon or a drain."""
    say(f"{member} takes programs again" if client().uncordon(member) else f"{member} was not cordoned")


@click.command()
@click.argument("member")
@click.option("--wait", is_flag=True, help="Say what blocks the drain, and return once the last program has left.")
@store_options()
def drain(member: str, wait: bool) -> None:
    """Cordon a member, and move everything off it."""
    last = DrainProgress(leader="", left={})

    def show(progress: DrainProgress) -> None:
        nonlocal last
        if progress.leader is None and last.leader is not None:
            complain(NO_LEADER)
        for instance, why in progress.left.items():
            if last.left.get(instance) != why:
                say(f"{instance}: {why}")
        last = progress

    client().drain(member, wait=wait, progress=show)
    say(f"{member} is drained" if wait else f"draining {member}; with --wait, this says what blocks it")


@click.group()
@store_options()
def owner() -> None:
    """Take a machine for its owner, or hand it back."""


@owner.command()
@_member_option
@click.option("--for", "for_s", metavar="DURATION", callback=as_duration, help="Default: until `owner auto`.")
@store_options()
def busy(member: str | None, for_s: float | None) -> None:
    """Mark the machine busy now, so that its guests leave."""
    if for_s == 0:
        raise BadInput("--for: the time must be longer than 0s")
    member = _or_local(member)
    client().owner_busy(member, for_s)
    say(f"{member} is its owner's " + (f"for {format_duration(for_s)}" if for_s else "until `meshctl owner auto`"))


@owner.command()
@_member_option
@store_options()
def auto(member: str | None) -> None:
    """Let the sensors say again whether the machine is busy."""
    member = _or_local(member)
    client().owner_auto(member)
    say(f"the sensors decide whether {member} is busy")


def _or_local(member: str | None) -> str:
    return _local_member(client().status().members) if member is None else member


def _local_member(members: Mapping[str, MemberStatus]) -> str:
    here = {name for name, member in members.items() if os.path.isdir(member.data_dir)}
    named = members.keys() & {default_name()}
    found = sorted(here & named or here | named)  # members on many machines may share one path
    if len(found) == 1:
        return found[0]
    cause = f"{', '.join(found)} may each be" if found else "no member seems to be"
    raise BadInput(f"{cause} on this machine; name one with --member")
