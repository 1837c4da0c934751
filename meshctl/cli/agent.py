"""`agent` and `agent stop`. An agent lives long, so this imports neither Rich nor the client."""

import logging
import pwd
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import click

from meshctl.agent.settings import AgentSettings, default_data_dir, default_name
from meshctl.cli.options import mesh_name, parsed_by, store_options, store_settings
from meshctl.cli.output import inert, say
from meshctl.model.errors import BadInput
from meshctl.model.fields import number
from meshctl.model.names import check_name, shown
from meshctl.model.quantities import parse_size
from meshctl.probe.machine import parse_cpus


def _memory(text: str) -> int:
    if size := parse_size(text):
        return size
    raise BadInput("a member needs more than 0")


def _directory(text: str) -> Path:
    if not text:
        raise BadInput("the path is empty")
    return Path(text).expanduser().absolute()


def _command(text: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(text))
    except ValueError as error:
        raise BadInput(f"{shown(text)} is not a command: {str(error).lower()}") from None
    if not words:
        raise BadInput("the command is empty")
    return words


def _users(names: Iterable[str]) -> tuple[str, ...]:
    for name in names:
        try:
            pwd.getpwnam(name)
        except (KeyError, ValueError):
            raise BadInput(f"--allow-user: there is no user {shown(name)}") from None
    return tuple(sorted(set(names)))


_name_option = click.option("--name", metavar="NAME", help="This member's name. Default: the host's.")
_data_dir_option = click.option(
    "--data-dir",
    metavar="DIR",
    callback=parsed_by(_directory),
    help="Where its programs' state lives. Default: ~/.local/state/meshctl/MESH/NAME.",
)


@click.group(invoke_without_command=True, subcommand_metavar="[stop]")
@_name_option
@_data_dir_option
@click.option("--listen", metavar="HOST:PORT", help="Where other members fetch state from. Port 0 picks one.")
@click.option("--advertise", metavar="HOST[:PORT]", help="The address that they should use, if it differs.")
@click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help="For require, forbid and prefer.")
@click.option("--cpus", metavar="LIST", callback=parsed_by(parse_cpus), help="Use and measure only these: 0-3,6.")
@click.option("--mem", metavar="SIZE", callback=parsed_by(_memory), help="Offer only this much memory.")
@click.option("--watts", metavar="NUMBER", callback=parsed_by(number()), help="The power that may be booked here.")
@click.option("--owned", is_flag=True, help="Someone works here: guests run behind them, and leave when they come.")
@click.option("--owner-probe", metavar="CMD", callback=parsed_by(_command), help="Exits 0 while the owner is there.")
@click.option("--allow-user", "users", metavar="USER", multiple=True, help="Run programs only as these users.")
@store_options()
@click.pass_context
def agent(
    context: click.Context,
    name: str | None,
    data_dir: Path | None,
    listen: str | None,
    advertise: str | None,
    labels: tuple[str, ...],
    cpus: tuple[int, ...] | None,
    mem: int | None,
    watts: float | None,
    owned: bool,
    owner_probe: tuple[str, ...] | None,
    users: tuple[str, ...],
) -> None:
    """Run a member of the mesh on this machine.

    A signal ends the agent and leaves its programs running; `agent stop` ends them too.
    """
    if context.invoked_subcommand:
        return
    name, data_dir = _identity(name, data_dir)
    settings = AgentSettings(name, data_dir, listen, advertise, _labels(labels), cpus, mem, watts)
    settings = replace(settings, owned=owned, owner_probe=owner_probe or (), allowed_users=_users(users))
    store = store_settings()
    from meshctl.agent.main import run_agent

    _log_to_stderr()
    run_agent(settings, store, mesh_name())


@agent.command()
@_name_option
@_data_dir_option
@store_options()
@click.pass_context
def stop(context: click.Context, name: str | None, data_dir: Path | None) -> None:
    """Stop a member's agent, its programs and its keeper."""
    from meshctl.agent.stopping import stop_member

    above = context.parent.params if context.parent else {}
    _, data_dir = _identity(name or above.get("name"), data_dir or above.get("data_dir"))
    say(f"stopped the member in {data_dir}" if stop_member(data_dir) else f"nothing was running in {data_dir}")


class _InertFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return inert(super().formatMessage(record))


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_InertFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


def _identity(name: str | None, data_dir: Path | None) -> tuple[str, Path]:
    name = check_name("member", default_name() if name is None else name)
    return name, data_dir or default_data_dir(mesh_name(), name)


def _labels(pairs: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not (key and value and pair.isprintable()):
            raise BadInput(f"--label: expected KEY=VALUE, such as zone=attic, not {shown(pair)}")
        if labels.setdefault(key, value) != value:
            raise BadInput(f"--label: {shown(key)} is given twice")
    return labels
