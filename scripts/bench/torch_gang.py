"""Runs docs/examples/gang.toml on four agents and a real etcd, and re-forms it midway.

Exits 1 unless it goes on from a checkpoint, and every rank ends with the weights of an undisturbed run, bit for bit.
"""

import os
import re
import signal
import subprocess
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
from bench.findings import Finding, run_parts
from bench.rig import DEFAULT_TICK, rig

from tests.support.interrupts import run_until_interrupted
from tests.support.mesh import Mesh, wait_for

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
TORCH_BIN = Path(os.environ["TORCH_VENV"]).absolute() / "bin"
MIDWAY_STEP = 500
PATIENCE_S = 300
DIGEST = """import hashlib, sys, torch
for path in sys.argv[1:]:
    print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in torch.load(path).values())).hexdigest())"""

Disturbance = Callable[[Mesh, str], object]


class Run(NamedTuple):
    digests: list[str]  # of each rank's final weights
    came_with: int  # rank 0's own step at its last start
    went_on_from: int
    took_s: float
    to_training_s: float  # from `group reform` to rank 0's first checkpoint on its new member


def undisturbed() -> Iterator[Finding]:
    run = _train(None)
    yield Finding(f"done in {run.took_s:.1f} s, weights {run.digests[0][:16]}")
    yield Finding("all ranks have the same weights", len(set(run.digests)) == 1)


def drain() -> Iterator[Finding]:
    run = _train(_drain)
    yield from _compared(run)
    yield Finding(f"rank 0 brought its own checkpoint, of step {run.came_with}", run.came_with >= MIDWAY_STEP)


def loss() -> Iterator[Finding]:
    run = _train(_kill)
    yield from _compared(run)
    yield Finding(f"rank 0 came with step {run.came_with}, as its state was lost", run.came_with == 0)


def _compared(run: Run) -> Iterator[Finding]:
    yield Finding(f"done in {run.took_s:.1f} s, weights {run.digests[0][:16]}")
    yield Finding(f"from `group reform` to a new checkpoint: {run.to_training_s:.1f} s")
    yield Finding(f"went on from step {run.went_on_from}", run.went_on_from >= MIDWAY_STEP)
    yield Finding("every rank's weights are those of the undisturbed run", run.digests == _train(None).digests)


def _wait_until_midway(mesh: Mesh, member: str) -> None:
    # One checkpoint more, so that every rank has that of the midway step.
    wait_for(lambda: _step(mesh, member) > MIDWAY_STEP, PATIENCE_S, 0.1)


def _drain(mesh: Mesh, member: str) -> None:
    mesh.run("drain", member)  # this only leads to a proposal, so the gang trains on
    _wait_until_midway(mesh, member)


def _kill(mesh: Mesh, member: str) -> None:
    _wait_until_midway(mesh, member)
    doc = mesh.doc()
    torchrun = psutil.Process(doc.process_of(doc.instances["train:0"]).pid)
    mesh.signal(member, signal.SIGKILL)
    for process in [torchrun, *torchrun.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@cache
def _train(disturb: Disturbance | None) -> Run:
    with rig() as (mesh, _, _):
        mesh.env["PATH"] = f"{TORCH_BIN}:{os.environ['PATH']}"
        mesh.start("a", "b", "c", "d")
        programs = tomllib.loads((EXAMPLES / "gang.toml").read_text())["programs"]
        programs["train"]["env"]["GLOO_SOCKET_IFNAME"] = "lo"
        programs["train"]["command"][-1] = str(EXAMPLES / "gang.py")
        began = time.monotonic()
        # The default hold could outlast so short a job.
        mesh.apply(policy=DEFAULT_TICK | {"hold": "1s"}, **programs)
        to_training_s = _reform(mesh, disturb) if disturb else 0.0
        mesh.run("wait", "train", "--for", "done", timeout_s=PATIENCE_S)
        took_s = time.monotonic() - began
        return Run(*_results(mesh), took_s, to_training_s)


def _reform(mesh: Mesh, disturb: Disturbance) -> float:
    old = mesh.running("train").holder
    disturb(mesh, old)
    wait_for(lambda: mesh.notes("group_proposed"), every_s=0.1)
    proposed = time.monotonic()
    new = mesh.doc().groups["train"].proposal.members[0]
    mesh.run("group", "reform", "train")
    wait_for(lambda: _step(mesh, new) > _step(mesh, old), PATIENCE_S, 0.1)
    return time.monotonic() - proposed


def _step(mesh: Mesh, member: str) -> int:
    path = mesh.state_dir(member, "train") / "step"
    with suppress(FileNotFoundError, ValueError):
        return int(path.read_text())
    return 0


def _results(mesh: Mesh) -> tuple[list[str], int, int]:
    copies = [mesh.directory / f"rank-{rank}" for rank in range(len(mesh.doc().groups["train"].members))]
    for rank, copy in enumerate(copies):
        mesh.run("state", "get", f"train:{rank}", copy)
    digest = [TORCH_BIN / "python", "-c", DIGEST, *(copy / "weights.pt" for copy in copies)]
    *_, came_with, went_on_from = map(int, re.findall(r"\d+", (copies[0] / "starts.log").read_text()))
    return subprocess.check_output(digest, text=True).split(), came_with, went_on_from


if __name__ == "__main__":
    run_until_interrupted(lambda: run_parts(__doc__, [undisturbed, drain, loss]))
