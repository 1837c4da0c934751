"""`init` and `join`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from meshctl.access.files import ADMIN, CONFIG, ETCD_CONFIG
from meshctl.access.invitation import read_invitation
from meshctl.agent.settings import default_name
from meshctl.cli import config
from meshctl.cli.agent.options import parse_labels
from meshctl.cli.joining import founding, joining
from meshctl.cli.joining.etcd_server import etcd_version
from meshctl.cli.joining.machine import Choices, default_config_dir
from meshctl.cli.options import F, named_mesh_and_store, parsed_by, store_options
from meshctl.cli.render.output import complain, say
from meshctl.client.checks.roles import etcd_flaw
from meshctl.client.granting import new_grant_token
from meshctl.model.addresses import check_host
from meshctl.model.fields import in_source
from meshctl.model.roles import Grant, check_invited

_PORT = click.IntRange(1, 65535)


def _machine_options(command: F) -> F:
    for option in (
        click.option("--no-units", is_flag=True, help="Write the files, but install and start nothing."),
        click.option("--peer-port", type=_PORT, default=2380, metavar="N", help="For other servers. Default: 2380."),
        click.option("--client-port", type=_PORT, default=2379, metavar="N", help="For etcd's clients. Default: 2379."),
        click.option("--data-dir", metavar="DIR", help="For programs' state. Default for root: /var/lib/meshctl."),
        click.option("--dir", "directory", metavar="DIR", help="For the config. Default for root: /etc/meshctl."),
    ):
        command = option(command)
    return command


def _choices(directory: str | None, data_dir: str | None, client_port: int, peer_port: int, no_units: bool) -> Choices:
    config_dir = config.absolute(directory) if directory else default_config_dir()
    return Choices(config_dir, config.absolute(data_dir) if data_dir else None, client_port, peer_port, not no_units)


@click.command()
@click.option("--address", metavar="HOST", callback=parsed_by(check_host), help="Where the others reach this machine.")
@click.option("--name", metavar="NAME", help="This member's name. Default: the host's.")
@click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help="For require, forbid and prefer.")
@click.option("--snapshot", type=click.Path(exists=True, dir_okay=False), help="Begin with the store that etcd saved.")
@_machine_options
@store_options()
def init(address: str | None, name: str | None, labels: Sequence[str], snapshot: str | None, **options: Any) -> None:
    """Make a mesh with roles on this machine: its CA, its etcd, and its first member.

    It is safe to repeat. `invite` and `join` then add machines and people.
    """
    with in_source("--label"):
        first = Grant(name or default_name(), "member", new_grant_token(), labels=parse_labels(labels), server=address)
    choices, mesh = _choices(**options), named_mesh_and_store()[0] or "default"
    check_invited("member", first.name)
    version = etcd_version()
    settings = founding.init(choices, mesh, first, Path(snapshot).absolute() if snapshot else None)
    say(f"the mesh's store is {settings.url}, and the admin's config is {choices.config_dir / ADMIN / CONFIG}")
    _say_what_is_left(choices, choices.config_dir, is_server=True)
    say("add a machine with `meshctl invite NAME --out FILE`, and a person with `--user` or `--admin`")
    _warn_of(version)


@click.command()
@click.argument("file")
@click.option("--owned", is_flag=True, help="Someone works here: guests get one account, and freeze when they come.")
@_machine_options
def join(file: str, owned: bool, **options: Any) -> None:
    """Set this machine, or this account, up from an invitation.

    It is safe to repeat. The ports are for a machine that was invited as a server.
    """
    choices, invitation = _choices(**options), read_invitation(Path(file))
    login, version = invitation.login, etcd_version() if invitation.server else None
    directory = joining.join(choices, invitation, owned=owned)
    role = "server" if invitation.server else login.role
    say(f"set up the {role} {login.name} in {directory}; now delete {file}, which is a secret")
    if login.role == "member":
        _say_what_is_left(choices, directory, is_server=bool(invitation.server))
    if version:
        _warn_of(version)


def _say_what_is_left(choices: Choices, directory: Path, *, is_server: bool) -> None:
    if choices.units:
        say("the agent is started; check with `meshctl doctor`")
        if os.geteuid() != 0:
            say("run `loginctl enable-linger`, so that it outlasts your login")
        return
    etcd = f"`etcd --config-file {directory / ETCD_CONFIG}` and " * is_server
    say(f"nothing is started: run {etcd}`meshctl agent --config {directory / CONFIG}`")


def _warn_of(version: str) -> None:
    if flaw := etcd_flaw(version):
        complain(f"warning: {flaw.text}; {flaw.mend}")
