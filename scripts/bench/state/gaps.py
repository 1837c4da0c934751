"""Downtime: from a counter's last step on the source to its first on the target."""

import filecmp
import json
import os
import shlex
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from bench.findings import Finding, at_most
from bench.rig import Rig, rig
from bench.state.rsync import FILE_MIB, fill, rsync_into

from tests.support.ledger import Ledger
from tests.support.mesh import wait_for

ROUNDS = 5


def gaps() -> Iterator[Finding]:
    for mib in (1, 256, 1024):
        with rig() as bench:
            bench.mesh.start("leader")
            bench.mesh.start("a", "b")
            for rewritten, target in ((False, 1.0), (True, 0.5)):
                size = max(mib, FILE_MIB) if rewritten else mib
                ours, theirs = _by_meshctl(bench, size, rewritten), _by_rsync(bench.mesh.directory, size, rewritten)
                what = f"{size} MiB{', one 16 MiB file rewritten' if rewritten else ''}"
                yield at_most(f"{what}: {ours * 1000:.0f} ms, rsync {theirs * 1000:.0f} ms", ours / theirs, target)
        if command := os.environ.get("PEER_GAP"):
            printed = subprocess.run([*shlex.split(command), str(mib)], check=True, capture_output=True).stdout
            yield Finding(f"{mib} MiB: PEER_GAP {json.loads(printed)['gap_ms']:.0f} ms")


def _by_meshctl(bench: Rig, mib: int, rewritten: bool) -> float:
    """`before_stop` runs after the pre-copy, so a file that it rewrites is left for the last pass."""
    mesh, name = bench.mesh, "dirty" if rewritten else "clean"
    ledger = Ledger(mesh.directory / f"{name}.ledger")
    rewrite = ["dd", "if=/dev/urandom", "of=blob0000", "bs=1M", f"count={FILE_MIB}", "conv=fsync"]
    hooks = {"before_stop": rewrite} if rewritten else {}
    mesh.apply(on="a", **{name: bench.counter(command=ledger.command(), **hooks)})
    mesh.running(name)
    fill(mesh.state_dir("a", name), mib)
    for target in ("ba" * ROUNDS)[:ROUNDS]:
        mesh.run("move", name, target, "--wait")
    _assert_same(mesh.state_dir("a", name), mesh.state_dir("b", name))
    mesh.run("stop", name)
    return _median_gap(ledger)


def _by_rsync(directory: Path, mib: int, rewritten: bool) -> float:
    source, targets = directory / "rsync-from", directory / "rsync-to"
    gaps = []
    source.mkdir()
    fill(source, mib)
    with rsync_into(targets) as push:
        for round in range(ROUNDS):
            ledger = Ledger(directory / f"rsync-{rewritten}-{round}.ledger")
            (source / "count").unlink(missing_ok=True)
            program = _start(ledger, source, "a")
            push(source, "copy")
            os.sync()
            if rewritten:
                fill(source, FILE_MIB)
            program.terminate()
            program.wait()
            push(source, "copy")
            program = _start(ledger, targets / "copy", "b")
            program.terminate()
            program.wait()
            gaps.append(_median_gap(ledger))
    _assert_same(source, targets / "copy")
    for path in (source, targets):
        shutil.rmtree(path)
    return statistics.median(gaps)


def _start(ledger: Ledger, state: Path, member: str) -> subprocess.Popen[bytes]:
    env = {"MESH_STATE_DIR": str(state), "MESH_MEMBER": member, "MESH_EPOCH": "0"}
    program = subprocess.Popen(ledger.command(), env=env)
    wait_for(lambda: ledger.last().member == member)
    return program


def _median_gap(ledger: Ledger) -> float:
    ledger.assert_counts_by_one()
    return statistics.median(b.at - a.at for a, b in pairwise(ledger.steps()) if a.member != b.member)


def _assert_same(one: Path, other: Path) -> None:
    names = [path.name for path in one.glob("blob*")]
    assert names and filecmp.cmpfiles(one, other, names, shallow=False)[0] == names
