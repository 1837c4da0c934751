"""What programs that can never be placed add to a leader at rest."""

import random
from collections.abc import Callable, Iterator
from typing import Any

from bench.findings import Finding, at_most
from bench.scheduler.common import play

_PROGRAMS, _MEMBERS = 1000, 10
_SETTLING_S, _MEASURED_S = 10, 120

# No two are alike, so that none is spared by another's failure.
_KINDS: dict[str, Callable[[int], dict[str, Any]]] = {
    "too large": lambda n: {"mem": f"{100_000 + n}MiB"},
    "no such label": lambda n: {"require": [f"rack={n}"], "ports": {"main": 2000 + n}},
    "groups of more ranks than members": lambda n: {"lockstep": True, "group_size": 11, "mem": f"{1 + n}MiB"},
    "jobs, and no move makes room": lambda n: {"kind": "job", "mem": f"{20_000 + n}MiB"},
}


def run() -> Iterator[Finding]:
    alone = share_of_a_core({})
    yield Finding(f"{_MEMBERS} full members, with a load report in every tick: {alone:.2%} of a core")
    for kind, keys in _KINDS.items():
        added = share_of_a_core({f"u{n:04}": keys(n) for n in range(_PROGRAMS)}) - alone
        yield at_most(f"  added by {_PROGRAMS:,} programs, {kind}", added * 100, 1, " %")


def share_of_a_core(unplaceable: dict[str, dict[str, Any]]) -> float:
    rng, names = random.Random(1), [f"m{n}" for n in range(_MEMBERS)]
    duration = _SETTLING_S + _MEASURED_S
    result = play(
        sim={"duration": duration},
        policy={"smoothing": 0},
        members={name: {"cpu": 32, "mem": "32GiB"} for name in names},
        programs={f"{name}-{n}": {"mem": "5GiB", "on": name} for name in names for n in range(5)} | unplaceable,
        events=[{"at": at, "member": rng.choice(names), "foreign_cpu": rng.uniform(0, 4)} for at in range(duration)],
    )
    if result.moves or any(result.places[name] for name in unplaceable):
        raise RuntimeError("the mesh was not at rest")
    return sum(result.step_s[-_MEASURED_S:]) / _MEASURED_S
