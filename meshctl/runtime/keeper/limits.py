"""A tree's `cpu_limit`, `mem_limit` and weight, in the files of whichever cgroup version holds each controller."""

import contextlib
import errno
import os

from meshctl.runtime.keeper import cgroups, procs
from meshctl.runtime.keeper.cgroups import UNIFIED, Paths
from meshctl.runtime.keeper.wire import Message

_PERIOD_US = 100_000
_QUOTAS_US = range(1000, 1 << 44)  # what the kernel accepts


def paths_for(launch: Message, stems: Paths, token: str) -> Paths:
    """A v1 `cpu` or `cpuset` cgroup costs time at each start, so only a tree that needs one gets one."""
    needs_cpu = launch.get("cpu_limit") is not None or launch.get("yields")
    needed = {"cpu": needs_cpu, "cpuset": launch.get("bound")}
    return {kind: stem + token for kind, stem in stems.items() if needed.get(kind, True)}


def impose(launch: Message, paths: Paths) -> None:
    """On cgroups that are still empty. Where a controller is missing nothing is set: `unenforced` says so."""
    if (cores := launch.get("cpu_limit")) is not None:
        quota = min(max(round(cores * _PERIOD_US), _QUOTAS_US[0]), _QUOTAS_US[-1])
        _set(paths, UNIFIED, "cpu.max", f"{quota} {_PERIOD_US}")
        _set(paths, "cpu", "cpu.cfs_period_us", _PERIOD_US)
        try:
            _set(paths, "cpu", "cpu.cfs_quota_us", quota)
        except OSError as error:
            if error.errno != errno.EINVAL:  # v1's answer when a cgroup above has a tighter limit already
                raise
    if (size := launch.get("mem_limit")) is not None:
        for file, value in (("memory.max", size), ("memory.swap.max", 0), ("memory.oom.group", 1)):
            _set(paths, UNIFIED, file, value)
        for file in ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"):
            _set(paths, "memory", file, size)


def set_idle(paths: Paths, *, idle: bool) -> None:
    """Before Linux 5.15 there is no `cpu.idle`, and the least weight stands in for it."""
    for kind, file, least, usual in ((UNIFIED, "cpu.weight", 1, 100), ("cpu", "cpu.shares", 2, 1024)):
        if not _set(paths, kind, "cpu.idle", int(idle)):
            _set(paths, kind, file, least if idle else usual)


def has_controller(paths: Paths, controller: str) -> bool:
    v2_file = {"cpu": "cpu.weight", "memory": "memory.max"}[controller]
    return controller in paths or (UNIFIED in paths and os.path.exists(f"{paths[UNIFIED]}/{v2_file}"))


def oom_kills(paths: Paths) -> int:
    """Of the tree's processes, whether its own limit or the machine ran out."""
    for kind, file in (("memory", "memory.oom_control"), (UNIFIED, "memory.events")):
        if kind in paths:
            return cgroups.counters(f"{paths[kind]}/{file}").get(b"oom_kill", 0)
    return 0


def throttled_s(paths: Paths) -> float:
    """For how long the tree has been held back by its own quota, summed over the cores."""
    for kind, name, per_second in (("cpu", b"throttled_time", 1e9), (UNIFIED, b"throttled_usec", 1e6)):
        if kind in paths:
            return cgroups.counters(f"{paths[kind]}/cpu.stat").get(name, 0) / per_second
    return 0.0


def unenforced(stems: Paths) -> Message:
    """What this keeper cannot do: for any program, and for those that should yield to an owner."""
    always, yielding = [], []
    if not cgroups.controls(stems, "cpu"):
        always.append("cpu_limit is not enforced, as there is no cpu cgroup")
    if not cgroups.controls(stems, "memory"):
        always.append("mem_limit is only checked each second, and the kernel's out-of-memory kills show as SIGKILL")
    if not stems:
        always.append("programs are frozen with SIGSTOP, which any of their user's processes can undo")
    if outer := cgroups.weighted_ancestor():
        yielding.append(f"guests yield the CPU only within the cgroup {outer}, whose own weight counts outside it")
    elif not cgroups.controls(stems, "cpu") and procs.has_autogroups():
        yielding.append("a guest's process that starts a session of its own has full CPU weight for up to a second")
    return {"always": always, "yielding": yielding}


def _set(paths: Paths, kind: str, file: str, value: object) -> bool:
    """Returns whether there is such a file."""
    if kind in paths:
        with contextlib.suppress(FileNotFoundError):
            cgroups.write(f"{paths[kind]}/{file}", str(value))
            return True
    return False
