"""`agent unit`: the text of a member's three systemd units.

The programs' cgroup belongs to a unit that does not restart with the agent. systemd cannot start a process in a cgroup
that has handed controllers to its children, so one unit with `KillMode=process` would fail at its first restart.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import click

from meshctl.agent.settings import AgentSettings
from meshctl.cli import config
from meshctl.cli.agent import systemd
from meshctl.cli.agent.options import agent_options, agent_settings, flag, given_agent_options
from meshctl.cli.options import config_files, given_store_options, store_options, store_settings
from meshctl.cli.render.output import say
from meshctl.model.errors import BadInput
from meshctl.model.names import shown
from meshctl.runtime.keeper.cgroups import YIELDING_WEIGHT

_CARRIED_VARIABLES = ("MESHCTL_CONTAINMENT", "CUDA_VISIBLE_DEVICES", "XDG_STATE_HOME")

_MEMBER = """\
[Unit]
Description=meshctl member: stopping this stops its programs
Requires={name}-programs.service
Wants={name}-agent.service
# Last up and first down, so the member is still in the mesh while its programs stop.
After={name}-programs.service {name}-agent.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop=-{stop}
TimeoutStopSec=15min

[Install]
WantedBy={target}
"""
_AGENT = """\
[Unit]
Description=meshctl agent: restarting this leaves the programs running
Wants={name}.service
PartOf={name}.service
BindsTo={name}-programs.service
After={name}-programs.service
StartLimitIntervalSec=0

[Service]
Type=exec
{environment}ExecStart={start}
SyslogIdentifier={name}
Restart=on-failure
RestartSec=1s
{slice}"""
_PROGRAMS = """\
[Unit]
Description=meshctl programs: the cgroup that they and the agent run in
PartOf={name}.service
RefuseManualStop=yes
{needs}RequiresMountsFor={data_dir}

[Service]
Type=exec
ExecStart=/bin/sleep infinity
ExecStop=-{stop}
TimeoutStopSec=15min
Delegate=yes
TasksMax=infinity
OOMPolicy=continue
{slice}{weight}"""
_SYSTEM_NEEDS = """\
Wants=network-online.target
After=network-online.target network.target nss-user-lookup.target remote-fs.target etcd.service
"""
_OWNED_WEIGHT = f"""\
# The owner's sessions have 100. With `idle`, a busy owner would starve the agent that moves the guests away.
CPUWeight={YIELDING_WEIGHT}
"""


@click.command()
@click.option("--install", is_flag=True, help="Write them, enable them, and start or restart the agent.")
@click.option("--user-units", is_flag=True, help="For `systemctl --user`. Default: for the system, as root.")
@click.option("--unit-name", metavar="NAME", default="meshctl", help="For a second member on this machine.")
@agent_options()
@store_options()
def unit(install: bool, user_units: bool, unit_name: str) -> None:
    """Print systemd units that run the agent with these options.

    Under them programs outlive a restart of the agent, and stop in order at shutdown.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", unit_name):
        raise BadInput(f"--unit-name: {shown(unit_name)} must be ASCII letters, digits, '_' and '-'")
    settings = agent_settings()
    units = _units(unit_name, settings, user_units)
    if install:
        _refuse_a_second_set(settings.data_dir, systemd.units_dir(user=user_units) / f"{unit_name}-programs.service")
        # Programs that run under earlier units of this name run on.
        then = ["enable", f"{unit_name}.service"], ["restart", f"{unit_name}-agent.service"]
        directory = systemd.install(units, then, user=user_units)
        say(f"installed {', '.join(units)} in {directory}, and started the agent; check with `meshctl doctor`")
    else:
        print("\n".join(f"# {file}\n{text}" for file, text in units.items()), end="", flush=True)


def _refuse_a_second_set(data_dir: Path, own: Path) -> None:
    """Its agent could never start, and stopping it would stop the first one's member."""
    for user in (False, True):
        for file in sorted(systemd.units_dir(user=user).glob("*-programs.service")):
            if file != own and data_dir_in(file) == os.path.realpath(data_dir):
                raise BadInput(
                    f"{data_dir} is the data directory of the member that {file} runs; give a second member "
                    "its own --data-dir and --name, or first stop and remove those units"
                )


def data_dir_in(file: Path) -> str | None:
    with suppress(OSError, ValueError):
        if found := re.search(r"^ExecStop=.* -m meshctl agent stop (.*)", file.read_text("utf-8"), re.MULTILINE):
            argument = shlex.split(found[1])[0].replace("%%", "%").replace("$$", "$")
            return os.path.realpath(argument.removeprefix("--data-dir="))
    return None


def _units(name: str, settings: AgentSettings, user: bool) -> dict[str, str]:
    start = ["agent", f"--in-unit={name}-programs.service", *_store_arguments(), *_agent_arguments(settings)]
    variables = [f"{each}={os.environ[each]}" for each in _CARRIED_VARIABLES if each in os.environ]
    values = {
        "name": name,
        "start": _command_line(start),
        "stop": _command_line(["agent", "stop", f"--data-dir={settings.data_dir}"]),
        "data_dir": systemd.quoted(str(settings.data_dir)),
        "environment": "".join(f"Environment={systemd.quoted(each)}\n" for each in variables),
        "target": "default.target" if user else "multi-user.target",
        "needs": "" if user else _SYSTEM_NEEDS,
        # A weight counts only among siblings, and the owner's sessions are in a slice at the top.
        "slice": "Slice=-.slice\n" if settings.owned and not user else "",
        "weight": _OWNED_WEIGHT if settings.owned else "",
    }
    templates = {"": _MEMBER, "-agent": _AGENT, "-programs": _PROGRAMS}
    return {f"{name}{suffix}.service": template.format(**values) for suffix, template in templates.items()}


def _store_arguments() -> Iterator[str]:
    """Config files are named and not copied, so that a later edit needs only a restart of the agent."""
    files, chosen, _ = config_files()
    given = given_store_options()
    if store_settings().password and "password_file" not in given and os.environ.get("MESHCTL_PASSWORD"):
        raise BadInput("every user can read a unit, so it cannot hold MESHCTL_PASSWORD; use --password-file instead")
    yield from (f"--config={file.path}" for file in files)
    if chosen and not files:
        yield "--config="
    for key, value in sorted(given.items()):
        if key != "insecure":
            yield f"{flag(key)}={Path(value).absolute() if key in config.PATH_KEYS else value}"
        elif value:
            yield flag(key)


def _agent_arguments(settings: AgentSettings) -> Iterator[str]:
    """The name and the directory are always written out: the command that stops the member must find the same one."""
    values = {"name": settings.name} | given_agent_options() | {"data_dir": settings.data_dir}
    resolved = {
        "owner_probe": shlex.join(settings.owner_probe),
        "containers": shlex.join(settings.containers),
        "hide": settings.hide,
    }
    values |= {key: value for key, value in resolved.items() if key in values}
    for key, value in values.items():
        if isinstance(value, bool):
            yield flag(key if value else f"no_{key}")
        else:
            yield from (f"{flag(key)}={each}" for each in (value if isinstance(value, tuple) else [value]))


def _command_line(arguments: Iterable[str]) -> str:
    return systemd.command_line([sys.executable, "-P", "-m", "meshctl", *arguments])
