"""Measures a move of memory beside a bare dump and restore. Exits 1 if a target is missed.

Needs root, CRIU, and 6 GiB free in TMPDIR.
"""

import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.findings import Finding, at_most, run_parts
from bench.rig import DEFAULT_TICK, rig

from meshctl.model.policy import Policy
from meshctl.runtime.keeper.linux import become_subreaper
from tests.live.test_memory import move_ten_times
from tests.support.criu import TRUST
from tests.support.mesh import Mesh, wait_for

ROUNDS = 5
# Every tenth run of 64 KiB changes all the time. It tells of each pause that it notices, by the wall clock.
_PROGRAM = """
import time, numpy
memory = numpy.random.default_rng(1).integers(0, 1 << 63, (1 << 14, 1 << 13))
with open("pauses", "w", buffering=1) as pauses:
    print(0, file=pauses)
    while True:
        before = time.time()
        memory[::10] += 1
        time.sleep(0.02)
        if (pause := time.time() - before) > 0.3:
            print(pause, file=pauses)
"""
_COMMAND = [sys.executable, "-c", _PROGRAM]


def _pauses(folder: Path) -> list[float]:
    return list(map(float, (folder / "pauses").read_text().split())) if (folder / "pauses").exists() else []


def _bare_gap(folder: Path) -> float:
    """As the program notices it. Nothing is copied or synced."""
    folder.mkdir()
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    program = subprocess.Popen(_COMMAND, cwd=folder, start_new_session=True, **quiet)
    try:
        wait_for(lambda: _pauses(folder))
        os.sync()
        options = ["--images-dir", folder, "--manage-cgroups=ignore"]
        subprocess.run(["criu", "dump", "--tree", str(program.pid), *options], check=True, capture_output=True)
        program.wait()
        subprocess.run(["criu", "restore", "--restore-detached", *options], check=True, **quiet)
        return wait_for(lambda: _pauses(folder)[1:])[-1]
    finally:
        os.kill(program.pid, signal.SIGKILL)
        os.waitpid(program.pid, 0)
        for image in folder.glob("*.img"):
            image.unlink()


def _move(mesh: Mesh, target: str) -> tuple[float, float, int]:
    """The pause for the checkpoint that is sent ahead, the gap, and the bytes of the last pass."""
    seen = len(_pauses(mesh.state_dir(mesh.running("p").holder, "p")))
    os.sync()
    mesh.cli("move", "p", target)
    move, *_ = mesh.until(lambda doc: doc.moves).moves.values()
    copied = wait_for(
        lambda: (each := mesh.doc().outcome_of(move, target)) and each.stage == "copied" and each, 120, 0.01
    )
    mesh.running("p", target)
    time.sleep(0.5)
    ahead, *_, gap = _pauses(mesh.state_dir(target, "p"))[seen:]
    return ahead, gap, mesh.notes("move_done")[-1].sent_bytes - copied.sent_bytes


def gap() -> Iterator[Finding]:
    become_subreaper("bench-memory")
    with rig() as (mesh, _, _):
        mesh.start("a", "b", options=TRUST)
        mesh.apply(on="a", policy=DEFAULT_TICK | {"moves_per_min": 60}, p={"command": _COMMAND, "migrate": "memory"})
        wait_for(lambda: _pauses(mesh.state_dir("a", "p")))
        rounds = []
        for number in range(ROUNDS):
            os.kill(pid := mesh.pid("p"), signal.SIGSTOP)
            bare = _bare_gap(mesh.directory / f"bare{number}")
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.5)
            rounds.append((bare, *_move(mesh, "ba"[number % 2])))
    bare, ahead, ours, sent = (statistics.median(column) for column in zip(*rounds, strict=True))
    yield Finding(f"1 GiB, a tenth of it changing: the gap is {ours:.2f} s, and that of bare CRIU {bare:.2f} s")
    yield Finding(f"each round, bare and ours: {', '.join(f'{each[0]:.2f} and {each[2]:.2f}' for each in rounds)}")
    yield Finding(f"the checkpoint that is sent ahead pauses it for {ahead:.2f} s")
    yield at_most("the gap, to that of bare CRIU", ours / bare, 1.3)
    yield at_most("sent after the stop", sent / 2**30, 0.25, " GiB")


def ten_moves() -> Iterator[Finding]:
    """The test of that name, with an owner who really loads a core, and the default thresholds."""
    first, second, *_ = sorted(os.sched_getaffinity(0))

    @contextmanager
    def owner() -> Iterator[None]:
        mesh.cli("sched", "set", f"owner_cpu={Policy().owner_cpu}")
        with subprocess.Popen(
            ["timeout", "150", "taskset", "-c", str(first), "sh", "-c", "while :; do :; done"]
        ) as load:
            try:
                yield
            finally:
                load.terminate()

    with rig() as (mesh, _, _):
        options = {"a": ("--owned", "--cpus", str(first)), "b": ("--cpus", str(second))}
        move_ten_times(mesh, mesh.directory, owner, options, DEFAULT_TICK)
        yield from (Finding(note.text) for note in mesh.notes("busy", "move_resumed"))
    yield Finding("after ten moves, a NumPy simulation and a pipeline end as undisturbed runs do", True)


run_parts(__doc__, [gap, ten_moves])
