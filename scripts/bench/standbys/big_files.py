"""The gap of a move with one big file, and a move to a standby."""

import os
import signal
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from bench.findings import Finding, at_most
from bench.rig import DEFAULT_TICK, Rig, rig
from bench.standbys.pair import set_the_leader_aside, until_synced
from bench.state.rsync import fill, rsync_into
from xxhash import xxh3_128

from meshctl.sched.commands import operators
from tests.support.disks import with_reflinks
from tests.support.ledger import Ledger
from tests.support.mesh import wait_for

ROUNDS = 5
MIB = 1 << 20


def big_files() -> Iterator[Finding]:
    for kind in ("xfs", "btrfs", "ext4"):
        with _members_on(kind) as bench:
            _start(bench, 1024)
            rest_s, scattered_s = _gap_s(bench, "rest"), _gap_s(bench, "scatter")
            state = bench.mesh.state_dir(bench.mesh.running("p").holder, "p")
            bare_s, theirs_s = _bare_hash_s(state / "big"), _rsync_s(bench, state, "--inplace")
        told = f"{kind}: 1 GiB under scattered writes {_ms(scattered_s)}, at rest {_ms(rest_s)}, rsync {_ms(theirs_s)}"
        if kind == "ext4":
            yield at_most(f"{told}, a bare hash {_ms(bare_s)}", scattered_s / (bare_s + rest_s), 1.3)
        else:
            yield at_most(told, scattered_s / rest_s, 2)


def renamed() -> Iterator[Finding]:
    with _members_on("ext4") as bench:
        _start(bench, 256)
        renamed_s, rest_s = _gap_s(bench, "rename"), _gap_s(bench, "rest")
        _declare(bench, "rename")
        theirs_s = _rsync_s(bench, bench.mesh.state_dir(bench.mesh.running("p").holder, "p"), "--delete", "--fuzzy")
        sent = bench.mesh.notes("move_done")[0].sent_bytes
    told = f"256 MiB, renamed twice a second: {_ms(renamed_s)}, at rest {_ms(rest_s)}, rsync {_ms(theirs_s)}"
    yield at_most(told, renamed_s / rest_s, 2)
    yield at_most("its first move sends, against its size", sent / (256 * MIB), 1.01)


def move() -> Iterator[Finding]:
    with _members_on("ext4") as bench:
        mesh, took = bench.mesh, []
        mesh.apply(on="a", policy=DEFAULT_TICK, p=bench.counter())
        set_the_leader_aside(mesh)
        mesh.running("p")
        fill(mesh.state_dir("a", "p"), 1024)
        mesh.apply(policy=DEFAULT_TICK, p=bench.counter(standbys=1, sync_every="2s"))
        for target in ("ba" * ROUNDS)[:ROUNDS]:
            for _ in range(2):
                until_synced(mesh, "p")
            began = time.monotonic()
            mesh.edit(operators.move, "p", target, f"to-{len(took)}")
            mesh.running("p", on=target)
            took.append(time.monotonic() - began)
        bench.ledger.assert_counts_by_one()
        theirs_s = _rsync_s(bench, mesh.state_dir(target, "p"))
    told = f"1 GiB to a standby, from the request to running: median {statistics.median(took):.2f} s"
    yield at_most(f"{told} (one pass of rsync: {theirs_s:.2f} s), worst", max(took), 2, " s")


@contextmanager
def _members_on(kind: str) -> Iterator[Rig]:
    with rig() as bench, ExitStack() as stack:
        for name in "ab" if kind != "ext4" else ():
            stack.enter_context(with_reflinks(kind, bench.mesh.data_dir(name), mib=8192))
        stack.callback(bench.mesh.stop_members)
        bench.mesh.start("leader")
        bench.mesh.start("a", "b")
        yield bench


def _start(bench: Rig, mib: int) -> None:
    _declare(bench, "rest", on="a")
    with open(bench.mesh.state_dir("a", "p") / "big", "wb") as file:
        for _ in range(mib):
            file.write(os.urandom(MIB))
    os.sync()


def _declare(bench: Rig, habit: str, on: str | None = None) -> Ledger:
    ledger = Ledger(bench.mesh.directory / f"{time.monotonic_ns()}.ledger")
    command = [sys.executable, "-IS", str(Path(__file__).with_name("scribbler.py")), str(ledger.path), habit]
    bench.mesh.apply(on=on, p={"command": command})
    wait_for(ledger.steps)
    return ledger


def _gap_s(bench: Rig, habit: str) -> float:
    ledger = _declare(bench, habit)
    for _ in range(ROUNDS):
        bench.mesh.run("move", "p", target := "b" if bench.mesh.running("p").holder == "a" else "a", "--wait")
        wait_for(lambda target=target: ledger.last().member == target and ledger.last().count > 50)
    return statistics.median(b.at - a.at for a, b in pairwise(ledger.steps()) if a.member != b.member)


def _rsync_s(bench: Rig, state: Path, *flags: str) -> float:
    """Its last pass alone, a second after its first, with the program frozen."""
    with rsync_into(bench.mesh.directory / "rsync") as push:
        for _ in range(2):
            time.sleep(1)
            with _stopped(bench.mesh.pid("p")):
                began = time.monotonic()
                push(state, "copy", *flags)
                took_s = time.monotonic() - began
    return took_s


@contextmanager
def _stopped(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _bare_hash_s(path: Path) -> float:
    size, cores = path.stat().st_size, len(os.sched_getaffinity(0))

    def part(number: int) -> None:
        buffer, digest = bytearray(MIB), xxh3_128()
        with open(path, "rb", buffering=0) as file:
            for offset in range(number * MIB, size, cores * MIB):
                os.preadv(file.fileno(), [buffer], offset)
                digest.update(buffer)

    def once() -> float:
        began = time.monotonic()
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(part, range(cores)))
        return time.monotonic() - began

    return statistics.median(once() for _ in range(ROUNDS))


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms"
