"""Finding out, when an agent starts, which of a program's keys its member cannot honour."""

import os
import re
import tempfile

import trio

from meshctl.model.capabilities import KNOWN
from meshctl.model.errors import BadInput
from meshctl.model.keys import KEEPER_PREFIX
from meshctl.runtime.client import KeeperClient
from meshctl.runtime.environment import podman_environment
from meshctl.runtime.interface import why_too_old
from meshctl.runtime.launches import criu_path
from meshctl.runtime.terms import HIDE

_OLDEST_PODMAN = 4
_ANSWER_S = 10.0


async def find_lacks(keeper: KeeperClient) -> dict[str, str]:
    """Why, by key. Raises BadInput if the member cannot hide what it was told to."""
    if keeper.terms.hidden and (why := why_too_old(keeper, HIDE) or await keeper.why_cannot_mount(None)):
        raise BadInput(f"--hide: {why}")
    lacks = {"image": await _why_no_podman(keeper.terms.podman)}
    with tempfile.TemporaryDirectory(prefix="meshctl-") as folder:
        lacks["state_path"] = await keeper.why_cannot_mount(folder)
        lacks["memory"] = lacks["state_path"] or await _why_no_criu(keeper, folder)
    for need in sorted(KNOWN):
        if why := why_too_old(keeper, need):
            lacks[need.removeprefix(KEEPER_PREFIX)] = why
    return {key: why for key, why in lacks.items() if why}


async def _why_no_criu(keeper: KeeperClient, folder: str) -> str | None:
    if why := keeper.terms.why_no_checkpoints or why_too_old(keeper, "keeper.memory"):
        return why
    if os.geteuid() != 0:
        return "its agent is not root"
    if keeper.containment == "process":
        return "it has no cgroups"
    return await keeper.why_criu_fails(folder) if os.access(criu_path(), os.X_OK) else "CRIU is not installed"


async def _why_no_podman(podman: tuple[str, ...]) -> str | None:
    said = b""
    with trio.move_on_after(_ANSWER_S):
        try:
            command, env = [*podman, "--version"], podman_environment()
            said = (
                await trio.run_process(command, env=env, capture_stdout=True, capture_stderr=True, check=False)
            ).stdout
        except OSError as error:
            return "podman is not installed" if podman[0] == "podman" else f"{podman[0]}: {error.strerror}"
    if not (version := re.search(rb"version (\d+)", said)):
        return f"{podman[0]} does not answer as podman does"
    return None if int(version[1]) >= _OLDEST_PODMAN else f"its podman is older than version {_OLDEST_PODMAN}"
