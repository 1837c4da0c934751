"""What syncs cost real databases, and what they send."""

import re
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.findings import Finding, at_most
from bench.rig import rig
from bench.standbys.databases import Database, Load, databases
from bench.standbys.pair import declare, start_pair, sync_every, until_synced
from bench.state.rsync import rsync_into

from meshctl.transfer.pieces import BLOCK_BYTES
from tests.support.etcd import reserve_port
from tests.support.mesh import Mesh

ROUNDS, WINDOW_S, EVERY_S = 4, 6.0, 2.0
PAGE_BYTES = 4096


def throughput() -> Iterator[Finding]:
    """Windows with syncs, with none, and with rsync in their place take turns."""
    with databases() as found:
        for database in found:
            with rig() as bench, rsync_into(bench.mesh.directory / "rsync") as push:
                start_pair(mesh := bench.mesh)
                declare(mesh, [database])
                state, ours, theirs, ages = mesh.state_dir("a", database.name), [], [], []

                def by_rsync(state: Path = state) -> None:
                    with suppress(subprocess.CalledProcessError):  # files vanish under it
                        push(state, "copy", "--inplace", "--delete", "--fsync", "--quiet")

                with Load(database, 0) as load:
                    for _ in range(ROUNDS):
                        by_rsync()
                        beside_rsync, alone = _rate(load, by_rsync), _rate(load)
                        sync_every(mesh, database, f"{EVERY_S}s")
                        until_synced(mesh, database.name)
                        ours.append(_rate(load) / alone)
                        theirs.append(beside_rsync / alone)
                        ages.append(_age_s(mesh, database))
                        sync_every(mesh, database, "1h")
            told = f"{database.title} at {alone:.0f} writes a second, copy at most {max(ages):.1f} s old"
            text = f"{told}; rsync costs {100 * (1 - statistics.median(theirs)):.1f} %, and syncs"
            yield at_most(text, 100 * (1 - statistics.median(ours)), 5, " %")


def _age_s(mesh: Mesh, database: Database) -> float:
    return mesh.status()["programs"][database.name]["instances"][0]["standbys"][0]["age_s"]


def _rate(load: Load, each_period: Callable[[], None] = lambda: None) -> float:
    began, before = time.monotonic(), load.highest
    for period in range(1, round(WINDOW_S / EVERY_S) + 1):
        each_period()
        time.sleep(max(began + period * EVERY_S - time.monotonic(), 0))
    return (load.highest - before) / (time.monotonic() - began)


def sent() -> Iterator[Finding]:
    """One sync after two seconds of writes, with all that crosses the wire for it."""
    with rig() as bench, databases() as found, _relay() as (options, count):
        mesh, copies = bench.mesh, bench.mesh.directory / "rsync"
        start_pair(mesh, options)
        declare(mesh, found)
        with rsync_into(copies) as push:
            for database in found:
                state, highest = mesh.state_dir("a", database.name), 0
                for _ in range(3):  # only the last counts, as the first copies all
                    with Load(database, highest) as load:
                        time.sleep(EVERY_S)
                    highest, before = load.highest, count()
                    sync_every(mesh, database, "0.5s")
                    until_synced(mesh, database.name)
                    sync_every(mesh, database, "1h")
                    ours = count() - before
                    blocks, pages = (
                        _changed(copies / database.name, state, size) for size in (BLOCK_BYTES, PAGE_BYTES)
                    )
                    said = push(state, database.name, "--delete", "--stats")
                theirs = int(re.sub(r"\D", "", re.findall(r"Total bytes sent: (.*)", said)[0]))
                figures = (
                    f"{ours >> 10} KiB sent, rsync {theirs >> 10} KiB; {pages >> 10} KiB changed by pages of 4 KiB"
                )
                yield at_most(f"{database.title}: {figures}; against the changed blocks", ours / blocks, 1.25)


def _changed(old: Path, new: Path, block_bytes: int) -> int:
    total = 0
    for path in filter(Path.is_file, new.rglob("*")):
        was = old / path.relative_to(new)
        now, then = path.read_bytes(), was.read_bytes() if was.exists() else b""
        blocks = (slice(at, at + block_bytes) for at in range(0, len(now), block_bytes))
        total += sum(len(now[block]) for block in blocks if now[block] != then[block])
    return total


@contextmanager
def _relay() -> Iterator[tuple[list[str], Callable[[], int]]]:
    """Yields the options that put an agent behind it, and what tells the bytes that have passed."""
    passed: list[int] = []

    def pump(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError), source:
            while data := source.recv(1 << 20):
                passed.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept() -> None:
        with suppress(OSError):
            while True:
                ends = front.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=(pair[0], pair[1].dup()), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as front, reserve_port() as reserved:
        port = reserved.getsockname()[1]
        threading.Thread(target=accept, daemon=True).start()
        yield [f"--listen=127.0.0.1:{port}", f"--advertise=127.0.0.1:{front.getsockname()[1]}"], lambda: sum(passed)
