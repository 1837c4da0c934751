"""Real programs, moved under load."""

import statistics
from collections.abc import Iterator
from itertools import cycle, islice

from bench.findings import Finding
from bench.rig import Rig, rig

from tests.support.etcd import reserve_port
from tests.support.redis import Writer, redis_spec

MOVES = 50


def programs() -> Iterator[Finding]:
    with rig() as bench, reserve_port() as reserved:
        port = reserved.getsockname()[1]
        _start(bench, redis_spec(port))
        with Writer(port) as writer:
            moved = _move_around(bench)
        lost = writer.missing()
        yield Finding(f"Redis, append-only: {moved}; {writer.acknowledged} writes acknowledged, {lost} lost", lost == 0)
    for kind, what in (("sqlite", "SQLite, WAL"), ("mmap", "a shared mapping")):
        with rig() as bench:
            _start(bench, bench.ledger.durable_spec(kind))
            moved = _move_around(bench)
            counts = [step.count for step in bench.ledger.steps()]
            lost = len(counts) - len(set(counts))
            yield Finding(f"{what}: {moved}; {len(counts)} writes acknowledged, {lost} lost", lost == 0)


def _start(bench: Rig, spec: dict[str, object]) -> None:
    bench.mesh.start("a", "b", "c")
    bench.mesh.apply(on="a", program=spec)
    bench.mesh.running("program")


def _move_around(bench: Rig) -> str:
    for target in islice(cycle("bca"), MOVES):
        bench.mesh.run("move", "program", target, "--wait")
    done = bench.mesh.notes("move_done")
    return f"{len(done)} moves, median gap {statistics.median(note.gap_s for note in done) * 1000:.0f} ms"
