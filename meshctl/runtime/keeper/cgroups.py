"""Finding the cgroups beneath which this keeper may make its own."""

import contextlib
import os

from meshctl.runtime.keeper import procs
from meshctl.runtime.keeper.wire import Refused

UNIFIED = "unified"
LEVELS = ("cgroup2", "cgroup1", "process")

Paths = dict[str, str]  # a directory for each v1 controller, and for UNIFIED


def choose(best_level: str) -> tuple[str, Paths]:
    """The best level that works here, from `best_level` down, and the parent directories of its cgroups."""
    if best_level not in LEVELS:
        raise Refused(f"MESHCTL_CONTAINMENT is {best_level!r}; it must be one of {', '.join(LEVELS)}")
    own = _own_cgroups()
    home = os.stat(".")
    parents = {kind: f"{path}/meshctl-{home.st_dev:x}-{home.st_ino:x}" for kind, path in own.items()}
    needs = {"cgroup2": {UNIFIED: "cgroup.freeze"}, "cgroup1": {"freezer": "freezer.state", "cpuacct": "cpuacct.usage"}}
    for level in LEVELS[LEVELS.index(best_level) : -1]:
        if all(kind in parents and _offers(parents[kind], file) for kind, file in needs[level].items()):
            kinds = list(needs[level])
            if "memory" in parents and _offers(parents["memory"], "memory.stat"):
                kinds.append("memory")
            return level, {kind: parents[kind] for kind in kinds}
    return "process", {}


def create(paths: Paths) -> None:
    for path in paths.values():
        os.makedirs(path, exist_ok=True)


def remove(paths: Paths) -> None:
    """Removes empty cgroups with any that a program made inside, and their parent once it has no other child."""
    for path in paths.values():
        for folder in [*reversed(with_subgroups(path)), os.path.dirname(path)]:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def remove_unrecorded(parents: Paths, tokens: set[str]) -> None:
    """Removes what a keeper left that died between recording a tree's end and cleaning up after it."""
    for kind, parent in parents.items():
        _, children, _ = next(os.walk(parent), ("", [], []))
        for name in set(children) - tokens:
            remove({kind: f"{parent}/{name}"})


def with_subgroups(path: str) -> list[str]:
    return [folder for folder, _, _ in os.walk(path)]


def write(path: str, value: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, value.encode())
    finally:
        os.close(fd)


def counters(path: str) -> dict[bytes, int]:
    return {name: int(value) for name, value in map(bytes.split, procs.read(path).splitlines())}


def _offers(parent: str, file: str) -> bool:
    probe = {"": f"{parent}/probe"}
    try:
        create(probe)
        movable = os.access(f"{os.path.dirname(parent)}/cgroup.procs", os.W_OK)
        return movable and os.path.exists(f"{parent}/probe/{file}")
    except OSError:
        return False
    finally:
        remove(probe)


def _own_cgroups() -> Paths:
    inside: Paths = {}
    for line in os.fsdecode(procs.read("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        inside |= dict.fromkeys((controllers or UNIFIED).split(","), path)
    own = {}
    for line in os.fsdecode(procs.read("/proc/self/mountinfo")).splitlines():
        mount, _, source = line.partition(" - ")
        root, mount_point = mount.split()[3:5]
        filesystem, *_, options = source.split()
        for kind in {"cgroup2": [UNIFIED], "cgroup": options.split(",")}.get(filesystem, []):
            if kind in inside and not (relative := os.path.relpath(inside[kind], root)).startswith(".."):
                own[kind] = os.path.normpath(f"{mount_point}/{relative}")
    return own
