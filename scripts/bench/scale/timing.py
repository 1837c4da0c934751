"""The wall time and the CPU time of whole processes."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from bench.findings import Finding, at_most

from tests.support.mesh import MESHCTL, Mesh


class Took(NamedTuple):
    wall_s: float
    cpu_s: float


def meshctl(mesh: Mesh, *arguments: object) -> Took:
    return _once([*MESHCTL, *map(str, arguments)], mesh)


def bare(mesh: Mesh, action: str) -> Took:
    return _once([sys.executable, "-m", "bench.scale.bare", mesh.url, mesh.name, action], mesh)


def against(what: str, took: Took, peer: Took, target_s: float) -> Finding:
    ratio = f"{took.wall_s / peer.wall_s:.1f}x the bare client's {peer.wall_s:.2f} s"
    return at_most(f"{what} ({took.cpu_s:.2f} s of CPU; {ratio})", took.wall_s, target_s, " s")


def median(runs: Sequence[Took]) -> Took:
    return Took(*map(statistics.median, zip(*runs, strict=True)))


def _once(command: Sequence[str], mesh: Mesh) -> Took:
    began, before = time.monotonic(), os.times()
    # With no pipe to wait on, a timeout makes this poll for the exit, up to 50 ms late.
    subprocess.run(command, check=True, stdout=subprocess.PIPE, env=mesh.env, timeout=300)
    after = os.times()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    return Took(time.monotonic() - began, cpu_s)
