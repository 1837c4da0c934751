"""Finds out whether a program could run here, before it is stopped somewhere else."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from meshctl.model.process import Launch
from meshctl.runtime.environment import base_environment
from meshctl.runtime.keeper.memory.checkpoint import Checkpoint
from meshctl.runtime.keeper.memory.needs import why_unmet
from meshctl.runtime.keeper.mounts import is_under
from meshctl.runtime.keeper.users import account_of
from meshctl.runtime.keeper.wire import ROOT_UNHELD, Refused
from meshctl.runtime.ports import why_taken


def why_cannot_run(launch: Launch, check_ports: Iterable[int], hidden: Sequence[str] = ()) -> str | None:
    """The first thing that would keep `launch` from starting on this member, or None."""
    return (
        _user_problem(launch.user)
        or (ROOT_UNHELD if launch.keeps_memory and hidden and launch.user in (None, "root") else None)
        or (None if launch.image else _cwd_problem(launch, hidden) or _executable_problem(launch, hidden))
        or next(filter(None, map(why_taken, check_ports)), None)
    )


def why_cannot_resume(launch: Launch, state: str, hidden: Sequence[str]) -> str | None:
    checkpoint = Checkpoint(state)
    try:
        run, needed = checkpoint.read("run"), checkpoint.read("needs")
        if not (run and needed) or run["generation"] < launch.generation:
            return None

        def find(path: str) -> str:
            if launch.setup_dir and is_under(path, [seen_at := os.path.realpath(run["setup_path"])]):
                return os.path.realpath(launch.setup_dir) + path.removeprefix(seen_at)
            return "" if _is_hidden(path, hidden) else path

        return why_unmet(needed, launch.user, find)
    except Refused as error:
        return str(error)


def _user_problem(user: str | None) -> str | None:
    try:
        account_of(user)
    except Refused as error:
        return str(error)
    return None


def _cwd_problem(launch: Launch, hidden: Sequence[str]) -> str | None:
    if arrives_with_state(launch, launch.cwd):
        return None
    if _is_hidden(launch.cwd, hidden):
        return f"the working directory {launch.cwd!r} is hidden from guests"
    return None if os.path.isdir(launch.cwd) else f"the working directory {launch.cwd!r} does not exist"


def _executable_problem(launch: Launch, hidden: Sequence[str]) -> str | None:
    name = launch.command[0]
    search_path = (base_environment() | _env_file_of(launch) | launch.env)["PATH"]
    if launch.setup_dir:
        search_path = f"{launch.setup_dir}/bin{os.pathsep}{search_path}"
    folders = [""] if "/" in name else search_path.split(os.pathsep)
    candidates = [os.path.join(launch.cwd, folder, name) for folder in folders]
    found = [path for path in candidates if arrives_with_state(launch, path) or shutil.which(path)]
    if any(_is_its_own(launch, path) or not _is_hidden(path, hidden) for path in found):
        return None
    if found:
        return f"{found[0]!r} is hidden from guests"
    return f"{name!r} is not an executable file" if "/" in name else f"{name!r} is not on the PATH ({search_path})"


def _is_its_own(launch: Launch, path: str) -> bool:
    return arrives_with_state(launch, path) or is_under(path, filter(None, [launch.setup_dir]))


def _is_hidden(path: str, hidden: Sequence[str]) -> bool:
    """A link in a hidden folder leads nowhere, wherever it points."""
    ends = os.path.realpath(path), os.path.realpath(os.path.dirname(path))
    return any(is_under(end, map(os.path.realpath, hidden)) for end in ends)


def _env_file_of(launch: Launch) -> dict[str, str]:
    """It may set PATH. Whether the program's user can read it is for the keeper to say."""
    if not launch.env_file or arrives_with_state(launch, launch.env_file):
        return {}
    from meshctl.runtime.keeper import env_file

    try:
        return env_file.read(launch.env_file)
    except Refused:
        return {}


def arrives_with_state(launch: Launch, path: str) -> bool:
    state_dir = launch.env.get("MESH_STATE_DIR")
    return state_dir is not None and Path(path).is_relative_to(state_dir)
