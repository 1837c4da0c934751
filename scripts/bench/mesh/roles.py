"""What roles cost: a takeover and a move's gap, beside a mesh that is set up by hand and has none."""

import signal
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.findings import Finding, at_most
from bench.mesh.faults import takeover_s
from bench.rig import DEFAULT_TICK, Rig, rig

from tests.support.lab import Lab
from tests.support.ledger import Ledger

TAKEOVERS, MOVES = 9, 30
_MEMBERS = "a", "b", "c", "d"


@contextmanager
def _with_roles() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="meshctl-bench-") as directory, Lab(Path(directory)) as lab:
        lab.init(_MEMBERS[0])
        for name in _MEMBERS[1:]:
            lab.add_member(name)
        lab.ignore_real_load()
        yield Rig(lab, None, Ledger(Path(directory, "ledger")))


def _gap_s(bench: Rig) -> float:
    bench.mesh.cli("move", "count", "b" if bench.mesh.running("count").holder == "a" else "a", "--wait")
    return bench.mesh.notes("move_done")[-1].gap_s


def roles() -> Iterator[Finding]:
    """The two meshes take turns. The one without roles has no TLS to its store either."""
    measures = {
        "gap": (MOVES, _gap_s),
        "takeover after SIGTERM": (TAKEOVERS, lambda bench: takeover_s(bench, signal.SIGTERM)),
        "takeover after SIGKILL": (TAKEOVERS, lambda bench: takeover_s(bench, signal.SIGKILL)),
    }
    with _with_roles() as ours, rig() as plain:
        for bench in (ours, plain):
            bench.mesh.start(*_MEMBERS)
            bench.mesh.apply(policy=DEFAULT_TICK, count=bench.counter())
        for what, (rounds, measure) in measures.items():
            pairs = [(measure(ours), measure(plain)) for _ in range(rounds)]
            with_s, without_s = map(statistics.median, zip(*pairs, strict=True))
            yield at_most(
                f"{what}, median of {rounds}: {with_s:.3f} s against {without_s:.3f} s", with_s / without_s, 1.2
            )
