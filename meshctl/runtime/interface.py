"""What a keeper offers its agent. It runs the member's programs, and they outlive both.

Commands raise KeeperError if they are refused, or not answered in time. An unknown id is ignored.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from meshctl.model.keys import KEEPER_PREFIX
from meshctl.model.process import Image, Launch, Process, Usage
from meshctl.runtime.terms import HIDE, Terms


class Keeper(Protocol):
    terms: Terms
    # Of the keeper that runs, which may be older than its agent.
    version: str
    capabilities: tuple[str, ...]

    @property
    def processes(self) -> Mapping[str, Process]:
        """By id, as last heard. A command's effect shows here by the time that it returns."""

    @property
    def running(self) -> Mapping[str, Process]:
        """Those of `processes` that are not over, without a walk through the rest."""

    @property
    def pid(self) -> int:
        """Changes when a new keeper has taken over. It knows of no earlier confirmation."""

    async def start(self, launch: Launch) -> None:
        """Replaces an entry that is over. A command that cannot be executed shows in `processes`."""

    async def stop(self, id: str, *, for_good: bool = False) -> None:
        """Returns at once. The state becomes "stopped" when the whole tree is gone.

        One that keeps its memory leaves a checkpoint, unless this is `for_good`. If it cannot, it runs on, `stuck`.
        """

    async def checkpoint(self, id: str, purpose: str) -> None:
        """Of a tree that keeps its memory, if there is one. It runs on. `wire.py` has the purposes."""

    async def has_lost_memory(self, state: str) -> bool:
        """Whether that directory is of a program in mid-run, and has no whole checkpoint."""

    async def why_cannot_resume(self, launch: Launch, state: str) -> str | None:
        """What this member lacks for the checkpoint in that directory, if it has one."""

    async def kill(self, id: str) -> None:
        """As `stop`, with no grace. It also ends a tree that is frozen."""

    async def forget(self, id: str) -> None:
        """Drops an entry that is over."""

    async def set_fence(self, id: str, fence_s: float | None) -> None: ...

    async def confirm(self, epochs: Mapping[str, int], read_began: float) -> None:
        """Lets each id, at that epoch, run until `read_began` plus its `fence_s`. Until then, none is started."""

    async def set_cores(self, id: str, cores: tuple[int, ...]) -> None:
        """For every thread of the tree, and for its restarts. No cores: all of the member's."""

    async def freeze(self, id: str, reason: str) -> None: ...

    async def thaw(self, id: str, reason: str) -> None:
        """The tree runs again once no reason is left."""

    def frozen_for_copy(self, id: str) -> AbstractAsyncContextManager[None]:
        """Nothing of the tree runs inside the block, or else leaving it raises. The caller starts nothing meanwhile."""

    def held_still(self, id: str, limit_s: float) -> AbstractAsyncContextManager[None]:
        """The same for an instant, which `processes` does not show. The tree runs again after `limit_s` at most.

        Entering waits while the tree is being started or stopped.
        """

    async def usage(self) -> dict[str, Usage]:
        """Use by id. Under "" is all the rest: the keeper itself, hooks, checks and entries that are gone."""

    async def run_hook(self, launch: Launch, command: tuple[str, ...], timeout_s: float) -> tuple[int | None, str]:
        """The exit status (None on timeout, 127 if it cannot be executed) and the tail of the output."""

    async def why_cannot_run(self, launch: Launch, ports: Iterable[int]) -> str | None:
        """The first thing that would keep it from starting here, and from binding these ports."""

    async def obtain_image(self, wanted: Image, on_progress: Callable[[], None]) -> Image:
        """As this member has it, after a pull if need be. Raises MeshError if it cannot be had."""

    def spare_port(self, taken: Container[int]) -> int:
        """One that is not in `taken`, and on which nothing listens."""


def why_refused(keeper: Keeper, launch: Launch) -> str | None:
    """The version gate has asked only the members of its day. One that joined later may have an older keeper."""
    for need in (*launch.needs, *([HIDE] if keeper.terms.hidden else [])):
        if why := why_too_old(keeper, need):
            return why
    return keeper.terms.why_not_as(launch.user) or (keeper.terms.why_no_checkpoints if launch.keeps_memory else None)


def why_too_old(keeper: Keeper, need: str) -> str | None:
    if not need.startswith(KEEPER_PREFIX) or need in keeper.capabilities:
        return None
    remedy = "drain the member, and start its agent again after `meshctl agent stop`"
    return f"{need.removeprefix(KEEPER_PREFIX)} needs a later keeper than {keeper.version}: {remedy}"
