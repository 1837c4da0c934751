"""The terms on which a member takes guests. They come from its command line, so the store cannot change them."""

import functools
import os
import pwd
import zlib
from typing import NamedTuple

HIDE = "keeper.hide"  # the capability


@functools.cache
def own_user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


class Terms(NamedTuple):
    yields: bool = False  # guests run behind everything else
    users: tuple[str, ...] = ()  # none: any
    hidden: tuple[str, ...] = ()  # paths; with any, the data directory is hidden too
    containers: tuple[str, ...] = ("podman",)  # its command line
    trusts_checkpoints: bool = False

    @property
    def podman(self) -> tuple[str, ...]:
        """Under systemd's manager, a container's scope would end once the keeper has taken its process out."""
        program, *options = self.containers
        return program, *options, "--cgroup-manager=cgroupfs"

    @property
    def hiding(self) -> str:
        """Stands for `hidden` in the store, which is not told the paths."""
        return f"{zlib.crc32(os.fsencode(repr(self.hidden))):08x}" if self.hidden else ""

    def why_not_as(self, user: str | None) -> str | None:
        if not self.users or (name := user or own_user()) in self.users:
            return None
        return f"it would run as {name!r}, and --allow-user names only {', '.join(self.users)}"

    @property
    def why_no_checkpoints(self) -> str | None:
        return None if self.trusts_checkpoints else "its agent was not started with --trust-checkpoints"


ANY_GUEST = Terms()
