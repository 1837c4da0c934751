"""`cordon`, `uncordon`, `drain` and `owner`."""

import os
from collections.abc import Callable, Iterator, Mapping

import click

from meshctl.agent.owner.socket import ask, busy_request, local_agents
from meshctl.agent.settings import default_name
from meshctl.cli.options import as_duration, client, named_mesh_and_store, store_options
from meshctl.cli.render.output import complain, say
from meshctl.cli.render.progress import NO_LEADER
from meshctl.client.values import DrainProgress, MemberStatus
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.fields import at
from meshctl.model.quantities import check_lasts, format_duration

_member_option = click.option(
    "--member", metavar="NAME", help="Through the store. Default: the agents on this machine, directly."
)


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
    with at("--for"):
        check_lasts(for_s)
    span = f"for {format_duration(for_s)}" if for_s else "until `meshctl owner auto`"
    for name in _tell(member, busy_request(for_s), lambda name: client().owner_busy(name, for_s)):
        say(f"{name} is its owner's {span}")


@owner.command()
@_member_option
@store_options()
def auto(member: str | None) -> None:
    """Let the sensors say again whether the machine is busy."""
    for name in _tell(member, "auto", lambda name: client().owner_auto(name)):
        say(f"the sensors decide whether {name} is busy")


def _tell(member: str | None, request: str, through_store: Callable[[str], object]) -> Iterator[str]:
    """Yields each member that was told. One agent that fails keeps no other from hearing it."""
    agents = local_agents(*named_mesh_and_store()) if member is None else []
    if not agents:
        member = _local_member(client().status().members) if member is None else member
        through_store(member)
        yield member
    errors = []
    for agent in agents:
        try:
            yield ask(agent, request)
        except MeshError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _local_member(members: Mapping[str, MemberStatus]) -> str:
    here = {name for name, member in members.items() if os.path.isdir(member.data_dir)}
    named = members.keys() & {default_name()}
    found = sorted(here & named or here | named)  # members on many machines may share one path
    if len(found) == 1:
        return found[0]
    cause = f"{', '.join(found)} may each be" if found else "no member seems to be"
    raise BadInput(f"{cause} on this machine; name one with --member")
