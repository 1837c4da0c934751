"""The agent's options, from the command line and from `[agent]` in config files."""

import os
import pwd
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from meshctl.agent.settings import AgentSettings, default_data_dir, default_name
from meshctl.cli import config
from meshctl.cli.options import F, config_files, mesh_name
from meshctl.model.addresses import split_address
from meshctl.model.errors import BadInput
from meshctl.model.fields import Check, at, boolean, choice, in_source, list_of, name_of, number, text, word
from meshctl.model.members import OWNER_RULES
from meshctl.model.names import check_name, shown
from meshctl.model.program_fields import LABEL_KEY, command
from meshctl.model.quantities import parse_size
from meshctl.probe.machine import parse_cpus

_OPTIONS = {
    "name": ("NAME", "This member's name. Default: the host's."),
    "data_dir": ("DIR", "Where its programs' state lives. Default: ~/.local/state/meshctl/MESH/NAME."),
    "listen": ("HOST:PORT", "Where other members fetch state from. Port 0 picks one."),
    "advertise": ("HOST[:PORT]", "The address that they should use, if it differs."),
    "label": ("KEY=VALUE", "For require, forbid and prefer."),
    "cpus": ("LIST", "Use and measure only these: 0-3,6."),
    "mem": ("SIZE", "Offer only this much memory."),
    "watts": ("NUMBER", "The power that may be booked here."),
    "owned": (None, "Someone works here: guests run behind them, and leave when they come."),
    "owner_probe": ("CMD", "Exits 0 while the owner is there."),
    "on_owner": ("move|freeze|evict", "The least that any guest does while the member is busy."),
    "allow_user": ("USER", "Run programs only as these users."),
    "hide": ("PATH", "Guests see neither these paths nor other programs' state."),
    "containers": ("CMD", "Podman, with its global options. Default: podman."),
    "trust_checkpoints": (None, 'Run programs with migrate = "memory". That trusts the other members as root.'),
    "metrics": ("HOST:PORT", "Serve Prometheus metrics there."),
}
_REPEATED = ("label", "allow_user", "hide")
_FIELDS = {"label": "labels", "allow_user": "allowed_users"}  # of AgentSettings, where the names differ


def agent_options(*keys: str) -> Callable[[F], F]:
    """These, or all of them. They may stand before or after a subcommand's name."""

    def decorate(function: F) -> F:
        for key in reversed(keys or _OPTIONS):
            metavar, help = _OPTIONS[key]
            function = click.option(
                flag(key) if metavar else f"{flag(key)}/{flag(f'no_{key}')}",
                metavar=metavar,
                multiple=key in _REPEATED,
                help=help,
                expose_value=False,
                callback=_remember,
            )(function)
        return function

    return decorate


def flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def given_agent_options() -> dict[str, Any]:
    """Those of the command line, as they were typed."""
    given: dict[str, Any] = click.get_current_context().meta.setdefault(__name__, {})
    return given


def agent_settings() -> AgentSettings:
    values = _from_files() | _from_command_line()
    values["name"], values["data_dir"] = _identity(values)
    return AgentSettings(**{_FIELDS.get(key, key): value for key, value in values.items()})


def data_dir() -> Path:
    """Needs no config file if the command line names it."""
    values = _from_command_line()
    return values.get("data_dir") or _identity(_from_files() | values)[1]


def _remember(context: click.Context, option: click.Parameter, value: Any) -> None:
    key, given = str(option.name), given_agent_options()
    if context.get_parameter_source(key) is ParameterSource.COMMANDLINE:
        given[key] = (*given.get(key, ()), *value) if key in _REPEATED else value


def _from_command_line() -> dict[str, Any]:
    checks, values = _checks(None), {}
    for key, value in given_agent_options().items():
        with in_source(flag(key)):
            values[key] = checks[key](value)
    return values


def _from_files() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for file in config_files().files:
        with in_source(str(file.path)), at("agent"):
            values |= config.checked(file.agent, _checks(file.path.parent))
    return values


def _identity(values: Mapping[str, Any]) -> tuple[str, Path]:
    name = values.get("name") or check_name("member", default_name())
    return name, values.get("data_dir") or default_data_dir(mesh_name(), name)


def _checks(base: Path | None) -> dict[str, Check[object]]:
    """`base` is the directory of the file that the values are in."""
    return {
        "name": name_of("member"),
        "data_dir": partial(_directory, base),
        "listen": _address,
        "advertise": partial(_address, needs_port=False),
        "label": parse_labels,
        "cpus": _cpus,
        "mem": _memory,
        "watts": number(),
        "owned": boolean,
        "owner_probe": partial(_command, base),
        "on_owner": choice(*OWNER_RULES),
        "allow_user": _users,
        "hide": partial(_hidden, base),
        "containers": partial(_command, base),
        "trust_checkpoints": boolean,
        "metrics": _address,
    }


def _directory(base: Path | None, value: object) -> Path:
    if value == "":
        raise BadInput("the path is empty")
    return config.absolute(text(value), base)


def _address(value: object, *, needs_port: bool = True) -> str:
    address = text(value)
    try:
        split_address(address, "", needs_port=needs_port)
    except BadInput:
        raise BadInput(f"{shown(address)} is not HOST:PORT") from None
    return address


def _cpus(value: object) -> tuple[int, ...]:
    return parse_cpus(",".join(map(str, value)) if isinstance(value, list) else str(value))


def _memory(value: object) -> int:
    if size := parse_size(value):
        return size
    raise BadInput("a member needs more than 0")


def _command(base: Path | None, value: object) -> tuple[str, ...]:
    program, *arguments = command(value)
    return str(config.absolute(program, base)) if "/" in program else program, *arguments


def _hidden(base: Path | None, value: object) -> tuple[str, ...]:
    """A path that is misspelt would hide nothing."""
    paths = {os.path.normpath(_directory(base, each)) for each in list_of(text)(value)}
    for path in sorted(paths):
        if not os.path.lexists(path):
            raise BadInput(f"there is no {shown(path)}; to hide what comes and goes, name the folder that holds it")
        if os.path.realpath(path) == "/":
            raise BadInput("with '/' hidden, nothing could run")
    return tuple(sorted(paths))


def _users(value: object) -> tuple[str, ...]:
    names = list_of(word)(value)
    for name in names:
        try:
            pwd.getpwnam(name)
        except KeyError:
            raise BadInput(f"there is no user {shown(name)}") from None
    return tuple(sorted(set(names)))


def parse_labels(value: object) -> dict[str, str]:
    if isinstance(value, dict):
        value = [f"{key}={each if isinstance(each, str) else _scalar(key, each)}" for key, each in value.items()]
    labels: dict[str, str] = {}
    for pair in list_of(text)(value):
        key, _, label = (part.strip() for part in pair.partition("="))
        if not (LABEL_KEY.fullmatch(key) and label and pair.isprintable()):
            raise BadInput(f"expected KEY=VALUE, such as zone=attic, not {shown(pair)}")
        if labels.setdefault(key, label) != label:
            raise BadInput(f"{shown(key)} is given twice")
    if "name" in labels:
        raise BadInput("`name` is built in; set it with --name")
    return labels


def _scalar(key: str, value: object) -> str:
    with at(key):
        return shown(value) if isinstance(value, int) else text(value)
