"""What 20,000 finished jobs cost the member that has their state. Another member leads."""

import time
from collections.abc import Iterator

from bench.findings import Finding, at_most
from bench.rig import agent_and_keeper, rig

from meshctl.agent.stopping import stop_member
from meshctl.model.members import Alive
from meshctl.sched.commands import operators
from tests.support.finished_jobs import has_listed_all, lay_down, names, read, total, writes_of_a_job
from tests.support.mesh import Mesh, wait_for

JOBS = 20_000
IDLE_S = 20
PATIENCE_S = 300


def finished_jobs() -> Iterator[Finding]:
    return _past()


def jobs_that_left() -> Iterator[Finding]:
    return _past(moved_to="elsewhere")


def jobs_of_an_old_keeper() -> Iterator[Finding]:
    return _past(in_keeper=True)


def _past(**how: object) -> Iterator[Finding]:
    with rig() as (mesh, _, _):
        mesh.start("leader")
        mesh.edit(operators.cordon, "leader")
        mesh.start("worker")
        first = total(writes_of_a_job(mesh, "job-1"))
        stop_member(mesh.data_dir("worker"))
        lay_down(mesh, "worker", names(JOBS), **how)
        began = time.monotonic()
        mesh.spawn("worker")
        session = wait_for(lambda: _session(mesh), PATIENCE_S, 0.2)
        yield Finding(f"with {JOBS:,} jobs it joins after {time.monotonic() - began:.1f} s")
        wait_for(lambda: has_listed_all(mesh, "worker"), PATIENCE_S, 0.2)
        wait_for(lambda: not any((mesh.data_dir("worker") / "keeper").glob("*.json")), PATIENCE_S, 1)
        yield Finding(f"all is in order after {time.monotonic() - began:.1f} s, and {_cpu_s(mesh):.1f} s of CPU")
        later = total(writes_of_a_job(mesh, "job-2"))
        yield at_most(f"one more job writes {later:,} B, and the first wrote {first:,} B", later / first, 1.1)
        before = {name: _cpu_s(mesh, name) for name in mesh.agents}
        time.sleep(IDLE_S)
        for name, spent_s in before.items():
            yield Finding(f"the {name} at rest: {(_cpu_s(mesh, name) - spent_s) / IDLE_S:.2%} of a core")
        yield Finding("it kept its lease throughout", _session(mesh) == session)


def _session(mesh: Mesh) -> str | None:
    alive = read(mesh, Alive.key_of("worker")).alive.get("worker")
    return alive.session if alive else None


def _cpu_s(mesh: Mesh, name: str = "worker") -> float:
    return sum(sum(process.cpu_times()[:2]) for process in agent_and_keeper(mesh, name))
