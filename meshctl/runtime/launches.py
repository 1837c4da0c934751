"""A launch as the keeper is told it. What programs inherit comes from this agent, not from the keeper's first."""

import os
import re
import shutil
import zlib
from pathlib import Path

from msgspec.structs import asdict

from meshctl.model.process import Launch
from meshctl.runtime.environment import base_environment, podman_environment
from meshctl.runtime.keeper.wire import Message
from meshctl.runtime.logs import log_path
from meshctl.runtime.preflight import arrives_with_state
from meshctl.runtime.terms import Terms

DO_NOTHING = ("/bin/sh", "-c", ":")


def described(launch: Launch) -> Message:
    parts = {name: part and asdict(part) for name in ("ready", "image", "spent") for part in [getattr(launch, name)]}
    return asdict(launch) | parts | {"base_env": base_environment(), "cpus": cpus(launch.cores)}


def of_guest(launch: Launch, terms: Terms, data_dir: Path) -> Message:
    message = described(launch) | {
        "yields": terms.yields,
        "log": str(log_path(data_dir, launch.setup_for or launch.id)),
    }
    message |= {"hide": hidden(terms, data_dir), "hiding": terms.hiding}
    if launch.keeps_memory:
        message["criu"] = criu_path()
    if launch.image:
        program, *options = terms.podman
        message |= {"podman": [shutil.which(program) or program, *options], "base_env": podman_environment()}
        message["container"] = _container_name(launch.id, data_dir)
    return message


def as_trial(launch: Launch, message: Message, no_state: str) -> Message:
    """One that is given all that a start would be, on an empty directory, and does nothing."""
    env_file = None if arrives_with_state(launch, launch.env_file or "") else launch.env_file
    env = {"MESH_STATE_DIR": launch.state_path} if launch.state_path else {}
    trial = message | {"env_file": env_file, "env": env, "state_dir": launch.state_path and no_state}
    if not launch.image:
        return trial | {"cwd": "/", "command": DO_NOTHING}
    # Podman's `init` looks for the executable, and for the working directory.
    name = launch.command[0] if launch.command else ""
    in_state = "/" in name and arrives_with_state(launch, os.path.join(launch.cwd, name))
    in_state |= launch.state_path != launch.cwd and arrives_with_state(launch, launch.cwd)
    in_state |= any(arrives_with_state(launch, folder) for folder in launch.env.get("PATH", "").split(os.pathsep))
    trial["env"] = launch.env
    return trial | {"trial": "create" if in_state else "init", "container": f"{message['container']}-trial"}


def criu_path() -> str:
    return shutil.which("criu") or "/usr/sbin/criu"


def hidden(terms: Terms, data_dir: Path) -> tuple[str, ...]:
    return (*terms.hidden, str(data_dir)) if terms.hidden else ()


def cpus(cores: tuple[int, ...]) -> list[int]:
    return sorted(cores or os.sched_getaffinity(0))


def _container_name(id: str, data_dir: Path) -> str:
    """Members on one machine may share podman's storage."""
    return f"meshctl-{re.sub(r'[^A-Za-z0-9_.]', '-', id)}-{zlib.crc32(os.fsencode(f'{data_dir}/{id}')):08x}"
