"""What 50 groups of 8 add to a tick on 1,000 members, beside the same mesh without them."""

import random
import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from bench.findings import Finding, at_most
from bench.scheduler.scale import mesh

from meshctl.sim.reading import scenario_of
from meshctl.sim.simulation import Simulation

MEMBERS, GROUPS, RANKS, RUNS = 1000, 50, 8, 3


class Cost(NamedTuple):
    forming_ms: float  # the worst call after the one that reads the mesh, while the groups are placed and started
    first_ms: float
    median_ms: float


def run() -> Iterator[Finding]:
    costs = [(_measure(_table(0)), _measure(_table(GROUPS))) for _ in range(RUNS)]
    bare, full = (Cost(*map(statistics.median, zip(*each, strict=True))) for each in zip(*costs, strict=True))
    yield Finding(f"without groups: first call {bare.first_ms:.0f} ms, median tick {bare.median_ms:.1f} ms")
    yield at_most("added to a tick, choosing anew for each group", full.median_ms - bare.median_ms, 100, " ms")
    yield at_most("added to the first call, which chooses and surveys", full.first_ms - bare.first_ms, 100, " ms")
    yield Finding(f"added to the one call that also places all their ranks: {full.forming_ms - bare.forming_ms:.0f} ms")


def _table(groups: int) -> dict[str, Any]:
    """Racks of 20, a millisecond across; the other pairs count as unmeasured ones do."""
    table, rng = mesh(MEMBERS, "even") | {"programs": {}}, random.Random(1)
    names = sorted(table["members"])
    for position, name in enumerate(names):
        table["members"][name]["rtt"] = dict.fromkeys(names[position - position % 20 : position], "1ms")
        table["events"].append({"at": 0, "member": name, "foreign_cpu": rng.uniform(0, 8)})
    gang = {"lockstep": True, "group_size": RANKS, "cpu": 8, "mem": "16GiB"}
    return table | {"programs": {f"g{n:02}": gang for n in range(groups)}}


def _measure(table: dict[str, Any]) -> Cost:
    simulation = Simulation(scenario_of(table, "benchmark"), time.process_time)
    simulation.advance()
    laps = simulation.stopwatch.laps
    at_the_start = len(laps)
    while simulation.advance():
        pass
    if sum(each.active for each in simulation.ledger.doc.instances.values()) != len(table["programs"]) * RANKS:
        raise RuntimeError("not every group runs")
    forming_s, median_s = max(laps[1:at_the_start], default=0), statistics.median(laps[at_the_start:])
    return Cost(forming_s * 1000, laps[0] * 1000, median_s * 1000)
