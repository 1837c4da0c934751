"""A day of real load: the default policy beside never moving, moving at any gain, and a fixed hold."""

import csv
from collections.abc import Iterator
from pathlib import Path

from bench.findings import Finding, at_most
from bench.scheduler.common import NO_TIMERS, play

FORMAT = "CSV with one machine a line: its CPU percentages, 5 minutes apart. The first 100 lines are used"
_MEMBERS, _MEMBER_CORES, _PROGRAMS, _PROGRAM_CORES, _STEP_S = 10, 8, 100, 4, 300
_FIXED_HOLD = "min_gain = 0.25, move_cost = 0"
_POLICIES: dict[str, dict[str, float]] = {
    "never moving": {"moves_per_min": 0, "tick": _STEP_S},
    "default": {},
    # With no timers and no smoothing, a tick on which no load changes decides nothing.
    "undamped": NO_TIMERS | {"min_gain": 0, "tick": 30},
    _FIXED_HOLD: {"min_gain": 0.25, "move_cost": 0},
}


def run(path: Path | None) -> Iterator[Finding]:
    if path is None:
        yield Finding("skipped: no --trace")
        return
    with path.open(newline="") as file:
        series = [[float(cell) / 100 * _PROGRAM_CORES for cell in row] for row in csv.reader(file) if row][:_PROGRAMS]
    # They reserve nothing: 400 cores of reservations would not fit on 80, and would hide their real use.
    programs = {
        f"p{n:03}": {"use_cpu": cores, "use_step": _STEP_S, "on": f"m{n % _MEMBERS}"} for n, cores in enumerate(series)
    }
    members = {f"m{n}": {"cpu": _MEMBER_CORES, "mem": "64GiB"} for n in range(_MEMBERS)}
    overload_s, moves = {}, {}
    for name, policy in _POLICIES.items():
        result = play(sim={"duration": len(series[0]) * _STEP_S}, policy=policy, members=members, programs=programs)
        overload_s[name], moves[name] = result.overload_s, len(result.moves)
        yield Finding(f"{name}: {result.overload_s:.0f} s of overload, {len(result.moves)} moves")
    if not overload_s["never moving"] or not moves["default"]:
        yield Finding("this trace is too light to compare the policies", False)
        return
    yield at_most("overload against never moving", overload_s["default"] / overload_s["never moving"], 0.05)
    yield at_most("moves against undamped", moves["default"] / moves["undamped"], 0.25)
    yield at_most(f"overload against {_FIXED_HOLD}", overload_s["default"] / max(overload_s[_FIXED_HOLD], 1), 1)
