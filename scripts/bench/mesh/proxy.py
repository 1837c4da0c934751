"""What a client of `proxy` sees while its program moves."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator

from bench.findings import Finding, at_most
from bench.rig import DEFAULT_TICK, rig

from tests.support import reaching

MOVES = 10
PER_S = 100


def proxy() -> Iterator[Finding]:
    with rig() as bench:
        mesh = bench.mesh
        mesh.start("a", "b", "c")
        mesh.apply(on="a", policy=DEFAULT_TICK, talk=reaching.TALKER)
        mesh.running("talk")
        with reaching.proxy(mesh, "talk") as (_, port):
            began = time.monotonic()
            with reaching.steady_calls(port, PER_S) as calls:
                for move in range(MOVES):
                    time.sleep(1)
                    mesh.run("move", "talk", "bca"[move % 3], "--wait")
            rate = len(calls) / (time.monotonic() - began)
            through = _median_s(port)
        direct = _median_s(mesh.running("talk").ports["main"])
        gaps = [note.gap_s for note in mesh.notes("move_done")]
    seen = Counter(each.outcome for each in calls)
    yield Finding(f"{len(calls)} connections, {rate:.0f} a second, in {len(gaps)} moves", len(gaps) == MOVES)
    yield at_most("refused", seen["refused"], 0, "")
    yield at_most("unanswered, or answered before the program was ready", seen["timed out"] + seen["wrong"], 0, "")
    yield Finding(f"reset, as the program exits without finishing what it has accepted: {seen['reset']}")
    yield Finding(f"longest wait {max(each.took_s for each in calls):.2f} s; longest gap of a move {max(gaps):.2f} s")
    yield Finding(f"a call at rest, median: {through * 1000:.2f} ms, against {direct * 1000:.2f} ms with no proxy")


def _median_s(port: int) -> float:
    return statistics.median(reaching.call(port).took_s for _ in range(300))
