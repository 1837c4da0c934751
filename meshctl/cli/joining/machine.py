"""What `init` and `join` do alike on a machine: the config file, the guest account, and the agent's units."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import tomli_w

from meshctl.access.files import CA, CERT, CONFIG, KEY, settings_in, write_pems
from meshctl.access.invitation import Invitation
from meshctl.agent.disk.data_dir import PASSABLE
from meshctl.agent.settings import default_data_dir
from meshctl.base.accounts import ids_of
from meshctl.base.files import make_directories, write_durably
from meshctl.cli import config
from meshctl.cli.agent import systemd
from meshctl.cli.agent.unit import data_dir_in
from meshctl.cli.joining.etcd_server import EtcdServer
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.roles import GUEST
from meshctl.store.logins import remember_servers

_SYSTEM_DATA_DIR = Path("/var/lib/meshctl")
_OWNERS_FILES = ("/home", "/root")


class Choices(NamedTuple):
    """The options that both commands have."""

    config_dir: Path
    data_dir: Path | None
    client_port: int
    peer_port: int
    units: bool

    def data_dir_of(self, invitation: Invitation) -> Path:
        """That of an earlier run counts."""
        if earlier := agent_table(self.config_dir).get("data_dir"):
            if self.data_dir not in (None, found := config.absolute(str(earlier), self.config_dir)):
                raise BadInput(f"--data-dir: {self.config_dir / CONFIG} has {found}; to change it, edit data_dir there")
            return found
        usual = _SYSTEM_DATA_DIR if os.geteuid() == 0 else default_data_dir(invitation.mesh, invitation.login.name)
        return self.data_dir or usual

    def check_units_are_free(self, invitation: Invitation) -> None:
        """Their names are fixed, so a second member would take them from the first."""
        file = systemd.units_dir(user=os.geteuid() != 0) / "meshctl-programs.service"
        if self.units and data_dir_in(file) not in (None, os.path.realpath(self.data_dir_of(invitation))):
            raise MeshError(
                f"{file} runs the member in {data_dir_in(file)}: name that with --data-dir if it is this member; "
                "for a second member on this machine, use --no-units"
            )

    def server_of(self, invitation: Invitation) -> EtcdServer:
        name, host, data_dir = invitation.login.name, invitation.server or "", self.data_dir_of(invitation) / "etcd"
        return EtcdServer(name, host, self.client_port, self.peer_port, self.config_dir, data_dir)


def default_config_dir() -> Path:
    return config.SYSTEM_FILE.parent if os.geteuid() == 0 else config.user_config_dir() / "meshctl"


def agent_table(directory: Path) -> dict[str, object]:
    return config.load([str(directory / CONFIG)]).files[0].agent if (directory / CONFIG).exists() else {}


def store_in(directory: Path) -> dict[str, str]:
    return config.load([str(directory / CONFIG)]).files[0].store


def write_person(directory: Path, invitation: Invitation) -> None:
    make_directories(directory.parent)
    make_directories(directory, 0o700)
    _write(directory, invitation, {})


def write_member(choices: Choices, invitation: Invitation, *, owned: bool = False) -> None:
    data_dir = choices.data_dir_of(invitation)
    agent: dict[str, object] = {"name": invitation.login.name, "data_dir": str(data_dir)}
    if owned:
        agent |= {"owned": True, "on_owner": "freeze", "allow_user": [GUEST], "hide": _to_hide()}
    make_directories(data_dir, PASSABLE)
    make_directories(choices.config_dir)
    _write(choices.config_dir, invitation, agent)


def _write(directory: Path, invitation: Invitation, agent: dict[str, object]) -> None:
    """A config file that has all this already is left as it is, with whatever was added to it."""
    write_pems(directory, invitation.files)
    path, earlier = directory / CONFIG, agent_table(directory)
    if path.exists():  # the servers that it names may all be gone
        remember_servers(directory / CERT, settings_in(directory, invitation.store).endpoints)
    if not path.exists() or not agent.keys() <= earlier.keys():
        store = {"store": invitation.store, "mesh": invitation.mesh, "ca": CA, "cert": CERT, "key": KEY}
        write_durably(path, tomli_w.dumps(store | ({"agent": agent | earlier} if agent else {})).encode())


def _to_hide() -> list[str]:
    return [path for path in _OWNERS_FILES if os.path.isdir(path)]


def make_guest() -> None:
    if ids_of(GUEST) is None:
        _run(["useradd", "--system", "--shell=/usr/sbin/nologin", GUEST], f"cannot make the account {GUEST}")


def start_agent(config_dir: Path) -> None:
    """Users' programs run only where the guest account is."""
    if is_root := os.geteuid() == 0:
        make_guest()
    command = [sys.executable, "-P", "-m", "meshctl", "agent", "unit", "--install", f"--config={config_dir / CONFIG}"]
    _run(command + ["--user-units"] * (not is_root), "cannot start the agent")


def _run(command: list[str], failure: str) -> None:
    """The caller's own store must not end up in the units."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MESHCTL_")}
    env["PATH"] = f"{env.get('PATH', os.defpath)}:/usr/sbin"
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
    except OSError as error:
        raise MeshError(f"{failure}: {command[0]}: {error.strerror}") from None
    if done.returncode:
        raise MeshError(f"{failure}: {done.stderr.strip().removeprefix('meshctl: ')}")
