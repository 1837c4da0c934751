"""How well an array of short tasks uses what is booked for it, beside `xargs`; and how soon a large one is taken."""

import time
from collections.abc import Iterator

from bench.files.projects import MIB, meshctl, project, timed
from bench.findings import Finding, at_least, at_most
from bench.rig import rig

from meshctl.transfer.tree import tree_bytes
from tests.support.mesh import Mesh, wait_for

_TASK = "sleep 1; echo $MESH_TASK > result"


def sweep() -> Iterator[Finding]:
    """The tasks sleep, so eight of them at a time press the agents harder than this machine's cores could."""
    return _sweep(1000, 2, 20, 4)


def sweep_of_a_large_folder() -> Iterator[Finding]:
    """Each task's files are hashed when it ends, which takes a real core for each."""
    return _sweep(100, 50, 200, 1)


def _sweep(tasks: int, mib: int, small_files: int, slots_a_member: int) -> Iterator[Finding]:
    with rig() as (mesh, _, _):
        slots, folder = _start(mesh, slots_a_member), project(mesh.directory / "project", mib, small_files)
        line = ["run", "sweep", "--dir", folder, "--array", f"1-{tasks}", "--wait", "--", "sh", "-c", _TASK]
        took_s = meshctl(mesh, *line)[0]
        yield at_least(
            f"{tasks:,} tasks in {took_s:.0f} s on {slots} cores, in use", 100 * tasks / slots / took_s, 80, " %"
        )
        bare_s = timed("sh", "-c", f"seq {10 * slots} | xargs -P {slots} -I . sleep 1")[0]
        yield Finding(f"xargs keeps them {1000 / bare_s:.0f} % in use")
        took_s = meshctl(mesh, "state", "get", "sweep", results := mesh.directory / "results", "--changed")[0]
        assert sorted(int(path.read_text()) for path in results.glob("*/*")) == list(range(1, tasks + 1))
        yield at_most("their results are back in", took_s, 15, " s")
        mesh.until(lambda doc: all(each.synced for each in doc.instances.values()))
        wait_for(lambda: not any((mesh.data_dir(name) / "bundles" / "spares").exists() for name in "ab"))
        for name in "ab":
            files = [path.stat().st_size for path in mesh.data_dir(name).rglob("*") if path.is_file()]
            copies = sum(size > mib * MIB // 2 for size in files)
            text = f"copies of the {mib} MiB folder on {name}, whose data directory takes "
            yield at_most(f"{text}{tree_bytes(mesh.data_dir(name)) / MIB:.0f} MiB", copies, 1, "")


def accepting() -> Iterator[Finding]:
    with rig() as (mesh, _, _):
        slots, before = _start(mesh, 4), mesh.doc()
        folder = project(mesh.directory / "project", 2, 20)
        took_s = meshctl(mesh, "run", "sweep", "--dir", folder, "--array", "1-10000", "--", "sh", "-c", _TASK)[0]
        yield at_most("10,000 tasks are accepted in", took_s, 10, " s")
        counts = []
        for _ in range(2):
            counts.append((time.monotonic(), sum(each.result is not None for each in mesh.doc().instances.values())))
            time.sleep(20 * (len(counts) == 1))
        rate = (counts[1][1] - counts[0][1]) / (counts[1][0] - counts[0][0])
        yield Finding(f"the cores are then {100 * rate / slots:.0f} % in use")
        for command in (["status"], ["stop", "sweep"], ["rm", "sweep"]):
            yield Finding(f"`{' '.join(command)}` takes {meshctl(mesh, *command)[0]:.1f} s")
        yield Finding("no lease lapsed", mesh.doc().alive == before.alive)


def _start(mesh: Mesh, slots_a_member: int) -> int:
    """Two members that can each book so many cores, whatever this machine has."""
    mesh.start("a", "b")
    doc = mesh.doc()
    overcommit = (slots_a_member + 0.5) / doc.members["a"].cpu / (1 - doc.policy.reserve)
    mesh.cli("sched", "set", f"cpu_overcommit={overcommit}")
    return 2 * slots_a_member
