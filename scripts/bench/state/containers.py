"""A container's gap in a move, beside podman's own stop and start."""

import statistics
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from bench.findings import Finding, at_most
from bench.rig import rig

from meshctl.runtime.keeper.podman_options import resource_limits
from tests.support.mesh import wait_for
from tests.support.podman import Podman, Registry

ROUNDS = 5
STOP_TIMEOUT_S = 1
# Each step has the time, and a name for its run.
_STEPS = """
read run < /proc/sys/kernel/random/uuid
while :; do read now _ < /proc/uptime; echo "$now $run" >> /state/steps; sleep 0.01; done
"""
_TRAPS = {"ignores SIGTERM": "trap '' TERM", "exits at SIGTERM": "trap exit TERM"}


def containers() -> Iterator[Finding]:
    with Registry() as registry, Podman() as a, Podman() as b, rig() as bench:
        mesh = bench.mesh
        for name, podman in (("a", a), ("b", b)):
            mesh.start(name, options=podman.options)
        for number, (what, trap) in enumerate(_TRAPS.items()):
            name, image = f"box{number}", registry.push(str(number), Cmd=["sh", "-c", trap + _STEPS])
            mesh.apply(on="a", **{name: {"image": image, "stop_timeout": STOP_TIMEOUT_S}})
            mesh.running(name)
            for target in ("ba" * ROUNDS)[:ROUNDS]:
                mesh.run("move", name, target, "--wait")
            ours = _median_gap(mesh.state_dir("b", name))
            mesh.run("stop", name)
            mesh.until(lambda doc: not any(each.active for each in doc.instances.values()))
            theirs = _by_podman(a, image, mesh.directory / name)
            text = f"a container that {what}: {ours * 1000:.0f} ms, podman {theirs * 1000:.0f} ms"
            yield at_most(text, ours / theirs, 1.5)


def _by_podman(podman: Podman, image: str, state: Path) -> float:
    state.mkdir()
    options = ["--network=host", "--cgroups=no-conmon", "--cgroup-parent=/", *resource_limits()]
    podman.run("run", "--detach", "--name=own", *options, f"--volume={state}:/state", image)
    for runs in range(1, ROUNDS + 2):
        wait_for(lambda runs=runs: len({run for _, run in _steps(state)}) == runs)
        podman.run("stop", f"--time={STOP_TIMEOUT_S}", "own")
        podman.run("start" if runs <= ROUNDS else "rm", "own")
    return _median_gap(state)


def _steps(state: Path) -> list[list[str]]:
    steps = state / "steps"
    return [line.split() for line in steps.read_text().split("\n")[:-1]] if steps.exists() else []


def _median_gap(state: Path) -> float:
    return statistics.median(float(b[0]) - float(a[0]) for a, b in pairwise(_steps(state)) if a[1] != b[1])
