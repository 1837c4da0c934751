"""The cost of a tick, beside one bare NumPy pass over all pairs of program and member."""

import multiprocessing
import random
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from bench.findings import Finding, at_most

from meshctl.sim.reading import scenario_of
from meshctl.sim.simulation import Simulation

_TICKS = 30
_CORES, _GIB = 32, 128


class Cost(NamedTuple):
    first_ms: float
    median_ms: float
    worst_ms: float
    bare_ms: float
    candidates: int
    peak_mib: float


def run() -> Iterator[Finding]:
    large = ((1000, layout) for layout in ("even", "ports", "skewed", "unplaced"))
    for members, layout in ((10, "even"), (100, "even"), *large):
        # A process of its own, for a true peak of memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            cost = pool.submit(measure, members, layout).result()
        yield Finding(
            f"{members:,} x {members * 10:,}, {layout}: median tick {cost.median_ms:.2f} ms,"
            f" worst {cost.worst_ms:.1f} ms, first {cost.first_ms:.0f} ms;"
            f" {cost.candidates:,} candidates; bare pass {cost.bare_ms:.2f} ms"
        )
        if members == 1000:
            yield at_most("  median tick against the bare pass", cost.median_ms / cost.bare_ms, 4)
            yield at_most("  peak memory, with the simulator's", cost.peak_mib, 500, " MiB")


def measure(members: int, layout: str) -> Cost:
    simulation = Simulation(scenario_of(mesh(members, layout), "benchmark"), time.process_time)
    ticks_ms, candidates, calls = [], [], 0
    going = True
    while going:
        whole_second = simulation.now.is_integer()
        going = simulation.advance()
        laps = simulation.stopwatch.laps
        # A tick's cost includes the calls that outcomes cause until the next.
        ticks_ms += [0.0] * whole_second
        ticks_ms[-1] += sum(laps[calls:]) * 1000
        calls = len(laps)
        candidates.append(simulation.ledger.doc.candidate_list.total)
    if len(simulation.ledger.doc.instances) != members * 10:
        raise RuntimeError("not every program was placed")
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    first, *rest = ticks_ms
    bare_ms = _bare_pass_ms(members, members * 10)
    return Cost(first, statistics.median(rest), max(rest), bare_ms, statistics.median_low(candidates), peak_mib)


def mesh(members: int, layout: str) -> dict[str, Any]:
    """Each tick, a tenth of the members report new figures for other tenants and the programs that began there."""
    rng, names = random.Random(1), [f"m{n:04}" for n in range(members)]
    turns = [set(rng.sample(names, members // 10)) for _ in range(_TICKS)]
    events = [
        {"at": at, "member": name, "foreign_cpu": rng.uniform(0, _CORES / 4)}
        for at, turn in enumerate(turns, 1)
        for name in sorted(turn)
    ]
    programs = {}
    for n in range(members * 10):
        home, cores = names[n % (members // 2 if layout == "skewed" else members)], rng.choice((0.25, 0.5, 1, 2))
        use = [cores * rng.uniform(0.5, 1.5)]
        for turn in turns:
            use.append(cores * rng.uniform(0.5, 1.5) if home in turn else use[-1])
        keys: dict[str, object] = {"cpu": cores, "mem": f"{rng.choice((1, 2, 4, 8))}GiB"}
        if layout == "ports" and n % 7:  # most members have most ports taken
            keys["ports"] = {"main": 8000 + n // members}
        programs[f"p{n:05}"] = keys if layout == "unplaced" else keys | {"on": home, "use_cpu": use, "use_step": 1}
    return {
        "sim": {"duration": _TICKS},
        "policy": {"smoothing": 0},  # so that a change takes one report
        "members": {name: {"cpu": _CORES, "mem": f"{_GIB}GiB"} for name in names},
        "programs": programs,
        "events": events,
    }


def _bare_pass_ms(members: int, programs: int) -> float:
    """Each program's best member by mix x headroom in float32, with no filter, crowding or bookkeeping."""
    rng = np.random.default_rng(1)
    mix, free = rng.random((2, programs, 1), dtype=np.float32), rng.random((2, members), dtype=np.float32)
    laps = []
    for _ in range(15):
        began = time.process_time()
        (mix[0] * free[0] + mix[1] * free[1]).argmax(axis=1)
        laps.append(time.process_time() - began)
    return statistics.median(laps) * 1000
