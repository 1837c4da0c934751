"""The first copy of a state: its rate, the agents' memory, and many small files."""

import os
import re
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.findings import Finding, at_least, at_most
from bench.rig import Rig, rig
from bench.state.rsync import fill, rsync_into

from meshctl.sched.commands import operators
from tests.support.mesh import wait_for

ROUNDS = 3


def bulk() -> Iterator[Finding]:
    ours, plain, synced = [], [], []
    for _ in range(ROUNDS):
        with rig() as bench:
            source = _prepare(bench, lambda state: fill(state, 1024))
            plain.append(_rsync_s(bench, source))
            synced.append(_rsync_s(bench, source, "--fsync"))
            ours.append(_move_s(bench))
    rate, plain_rate, synced_rate = (1024 / statistics.median(times) for times in (ours, plain, synced))
    yield at_least(f"1 GiB at {rate:.0f} MiB/s, rsync {plain_rate:.0f} MiB/s", rate / plain_rate, 0.7)
    yield Finding(f"beside rsync --fsync, {synced_rate:.0f} MiB/s: {rate / synced_rate:.2f}x")


def memory() -> Iterator[Finding]:
    for gib in (1, 10):
        with rig() as bench:
            _prepare(bench, lambda state, gib=gib: fill(state, gib << 10))
            pids = [bench.mesh.agents[name].pid for name in "ab"]
            before = [_status_mib(pid, "VmRSS") for pid in pids]
            _move_s(bench)
            growth = max(_status_mib(pid, "VmHWM") - was for pid, was in zip(pids, before, strict=True))
            yield at_most(f"{gib} GiB: the greater of the two agents' growth at its peak", growth, 64, " MiB")


def files() -> Iterator[Finding]:
    took = {}
    for count in (10_000, 100_000):
        with rig() as bench:
            source = _prepare(bench, lambda state, count=count: _small_files(state, count))
            theirs, took[count] = _rsync_s(bench, source), _move_s(bench)
            gap_s = bench.mesh.notes("move_done")[0].gap_s
            yield Finding(f"{count} files of 1 KiB: {took[count]:.1f} s (rsync {theirs:.1f} s), down for {gap_s:.2f} s")
    yield at_most("time a file, at 100,000 over 10,000", took[100_000] / took[10_000] / 10, 1.25)


def _prepare(bench: Rig, write: Callable[[Path], None]) -> Path:
    bench.mesh.start("leader")
    bench.mesh.start("a", "b")
    bench.mesh.apply(on="a", count=bench.counter())
    bench.mesh.running("count")
    write(state := bench.mesh.state_dir("a", "count"))
    os.sync()
    time.sleep(1.5)  # state that is over a second old is read once, as a real program's mostly is
    return state


def _move_s(bench: Rig) -> float:
    """From the request to the first step on the target."""
    began = time.monotonic()
    bench.mesh.edit(operators.move, "count", "b", "bulk")
    first = wait_for(lambda: next((s for s in bench.ledger.steps() if s.member == "b"), None), 900, every_s=2)
    wait_for(lambda: bench.mesh.notes("move_done"))
    return first.at - began


def _rsync_s(bench: Rig, source: Path, *flags: str) -> float:
    root = bench.mesh.directory / "rsync"
    with rsync_into(root) as push:
        began = time.monotonic()
        push(source, "copy", *flags)
        took = time.monotonic() - began
    shutil.rmtree(root)
    os.sync()
    return took


def _small_files(state: Path, count: int) -> None:
    for number in range(count):
        folder = state / f"{number // 1000:03d}"
        folder.mkdir(exist_ok=True)
        (folder / f"{number:06d}").write_bytes(os.urandom(1024))


def _status_mib(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
