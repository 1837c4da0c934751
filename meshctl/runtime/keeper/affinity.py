"""Holding a tree to its cores: by a cpuset, which it cannot leave, or else by each thread's affinity."""

import contextlib
import os

from meshctl.runtime.keeper import cgroups, procs
from meshctl.runtime.keeper.cgroups import UNIFIED, Paths
from meshctl.runtime.keeper.enclosure import Enclosure

# A thread that is born during a pass may have its parent's old affinity. A tree that never stops forking ends the
# passes all the same, as those born of a thread that has been reached need no change.
_MAX_PASSES = 16


def confine(paths: Paths, cpus: list[int]) -> None:
    """Sets the tree's cpuset, if it has one."""
    listed = ",".join(map(str, cpus))
    if path := paths.get("cpuset"):  # v1 takes no process until both are set
        cgroups.write(f"{path}/cpuset.mems", procs.read(f"{os.path.dirname(path)}/cpuset.mems").decode())
        cgroups.write(f"{path}/cpuset.cpus", listed)
    elif UNIFIED in paths and os.path.exists(file := f"{paths[UNIFIED]}/cpuset.cpus"):
        cgroups.write(file, listed)


def remap(paths: Paths, enclosure: Enclosure, cpus: list[int]) -> None:
    """Threads are set even within a cpuset: since Linux 6.2 one that grows does not widen what they asked for."""
    confine(paths, cpus)
    reached: set[int] = set()
    for _ in range(_MAX_PASSES):
        new = {thread for pid in enclosure.pids() for thread in procs.threads(pid)} - reached
        reached |= new
        if not sum(_move(thread, cpus) for thread in new):
            return


def _move(thread: int, cpus: list[int]) -> bool:
    """Returns whether it had other cores."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if os.sched_getaffinity(thread) != set(cpus):
            os.sched_setaffinity(thread, cpus)
            return True
    return False
