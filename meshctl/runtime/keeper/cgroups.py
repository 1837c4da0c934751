"""Finding the cgroup beneath which this keeper may make its own.

Each tree's cgroup is a direct child of it, so that its weight counts against the agent's neighbours and not only
against other guests.
"""

import contextlib
import os

from meshctl.runtime.keeper import procs
from meshctl.runtime.keeper.wire import Refused

UNIFIED = "unified"
LEVELS = ("cgroup2", "cgroup1", "process")
# cgroup v2 gives controllers only to the children of a cgroup that has no process. An agent that is started in a leaf
# of this name is thereby given the cgroup above it.
AGENT_LEAF = "meshctl-agent"

Paths = dict[str, str]  # for each v1 controller, and for UNIFIED

YIELDING_WEIGHT = 5  # against the usual 100: what the units give an owned member
_NEEDS = {"cgroup2": {UNIFIED: "cgroup.freeze"}, "cgroup1": {"freezer": "freezer.state", "cpuacct": "cpuacct.usage"}}
_V1_CONTROLLERS = {"memory": "memory.stat", "cpu": "cpu.shares", "cpuset": "cpuset.cpus"}


def choose(best_level: str) -> tuple[str, Paths]:
    """The best level that works here, from `best_level` down, and what its cgroups' paths begin with."""
    if best_level not in LEVELS:
        raise Refused(f"MESHCTL_CONTAINMENT is {best_level!r}; it must be one of {', '.join(LEVELS)}")
    own = _own_cgroups()
    if UNIFIED in own:
        own[UNIFIED] = own[UNIFIED].removesuffix(f"/{AGENT_LEAF}")
    home = os.stat(".")
    stems = {kind: f"{path}/meshctl-{home.st_dev:x}-{home.st_ino:x}-" for kind, path in own.items()}
    for level in LEVELS[LEVELS.index(best_level) : -1]:
        if all(kind in stems and _offers(stems[kind], file) for kind, file in _NEEDS[level].items()):
            extra = [kind for kind, file in _V1_CONTROLLERS.items() if kind in stems and _offers(stems[kind], file)]
            if level == "cgroup2":
                pass_on_controllers(own[UNIFIED])
            return level, {kind: stems[kind] for kind in (*_NEEDS[level], *extra)}
    return "process", {}


def pass_on_controllers(parent: str) -> None:
    """Beside processes, `cpu` would be accepted, and make the children unusable. Only the root has no type."""
    if os.path.exists(f"{parent}/cgroup.type") and procs.read(f"{parent}/cgroup.procs"):
        return
    offered = procs.read(f"{parent}/cgroup.controllers").decode().split()
    if wanted := [f"+{name}" for name in ("cpu", "cpuset", "memory") if name in offered]:
        with contextlib.suppress(OSError):
            write(f"{parent}/cgroup.subtree_control", " ".join(wanted))


def controls(stems: Paths, controller: str) -> bool:
    """Whether the cgroups made here have that controller."""
    if controller in stems or UNIFIED not in stems:
        return controller in stems
    return controller.encode() in procs.read(f"{os.path.dirname(stems[UNIFIED])}/cgroup.subtree_control").split()


def weighted_ancestor() -> str | None:
    """The outermost cgroup around this process that competes for the CPU at a weight of its own, unless it yields."""
    own = _own_cgroups()
    path, found = own.get("cpu") or own.get(UNIFIED, "/"), None
    while os.path.exists(f"{path}/cgroup.procs") and not os.path.exists(f"{path}/release_agent"):  # the root, on v1
        if os.path.exists(f"{path}/cpu.weight") or os.path.exists(f"{path}/cpu.shares"):
            found = path
        path = os.path.dirname(path)
    return None if found is None or _yields(found) else found


def _yields(path: str) -> bool:
    idle, weight, shares = (int(procs.read(f"{path}/cpu.{name}") or -1) for name in ("idle", "weight", "shares"))
    return idle == 1 or 0 <= weight <= YIELDING_WEIGHT or 0 <= shares <= YIELDING_WEIGHT * 1024 / 100


def create(paths: Paths) -> None:
    for path in paths.values():
        os.makedirs(path, exist_ok=True)


def remove(paths: Paths) -> None:
    """Removes empty cgroups, with any that a program made inside."""
    for path in paths.values():
        for folder in reversed(with_subgroups(path)):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def remove_unrecorded(stems: Paths, tokens: set[str]) -> None:
    """Removes what a keeper left that died between recording a tree's end and cleaning up after it."""
    for kind, stem in stems.items():
        parent, start = os.path.split(stem)
        for name in os.listdir(parent):
            if name.startswith(start) and name.removeprefix(start) not in tokens:
                remove({kind: f"{parent}/{name}"})


def with_subgroups(path: str) -> list[str]:
    return [folder for folder, _, _ in os.walk(path)]


def write(path: str, value: str) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(fd, value.encode())
    finally:
        os.close(fd)


def counters(path: str) -> dict[bytes, int]:
    return {name: int(value) for name, value in map(bytes.split, procs.read(path).splitlines())}


def _offers(stem: str, file: str) -> bool:
    probe = {"": f"{stem}probe"}
    try:
        create(probe)
        movable = os.access(f"{os.path.dirname(stem)}/cgroup.procs", os.W_OK)
        return movable and os.path.exists(f"{stem}probe/{file}")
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
