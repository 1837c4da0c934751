"""An owner's machine of one core, and the owner's work on it. Everything else keeps to the other cores."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from meshctl.model.policy import Policy
from tests.support.mesh import Mesh

*SPARE, CORE = sorted(os.sched_getaffinity(0))
SPIN = ["sh", "-c", "while :; do :; done"]


def keep_off_the_core() -> None:
    if not SPARE:
        raise SystemExit("this needs two cores")
    os.sched_setaffinity(0, SPARE)


def on_core(*command: str) -> list[str]:
    return ["taskset", "-c", str(CORE), *command]


def start_desk(mesh: Mesh, *options: str, prefix: tuple[str, ...] = ()) -> None:
    mesh.spawn("desk", "--cpus", str(CORE), *options, prefix=on_core(*prefix))
    mesh.until(lambda doc: "desk" in doc.loads)


def declare(mesh: Mesh, policy: dict[str, object] | None = None, **programs: dict[str, object]) -> None:
    """On the default policy: unlike in other benchmarks, the machine's real load counts."""
    sensing = {"owner_cpu": Policy().owner_cpu, "owner_psi": Policy().owner_psi}
    mesh.run("apply", "-", stdin=json.dumps({"policy": sensing | (policy or {}), "programs": programs}))


@contextmanager
def owner_runs(*command: str) -> Iterator[None]:
    """In a session of its own, as if from another terminal. It ends by itself if the benchmark is killed."""
    with subprocess.Popen(on_core("timeout", "90", *command), start_new_session=True) as work:
        try:
            yield
        finally:
            work.terminate()


def cpu_s(pid: int) -> float:
    with open(f"/proc/{pid}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9
