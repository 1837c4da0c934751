"""Whether as many bound programs fit on a member as the tests of Eru's core planner expect."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.findings import Finding
from bench.scheduler.common import play

from meshctl.model.hardware import Allocation
from meshctl.sched.hardware.cores import free_cores, pieces_of, plan_cores

FORMAT = "JSON list of {cores: {CORE: PIECES}, request: {cpu, mem_mb}, count}; also mem_mb, max_share, numa, held"
_AMPLE_MB = 1 << 20


def run(path: Path | None) -> Iterator[Finding]:
    if path is None:
        yield Finding("skipped: no --cpu-cases")
        return
    cases = json.loads(path.read_bytes())
    wrong = [(number, got) for number, case in enumerate(cases) if (got := _count(case)) != case["count"]]
    for number, got in wrong:
        yield Finding(f"case {number}: expected {cases[number]['count']}, got {got}")
    yield Finding(f"{len(cases) - len(wrong)} of {len(cases)} counts agree", bool(cases) and not wrong)


def _count(case: dict[str, Any]) -> int:
    """Through the whole scheduler, which is asked for more than should fit."""
    request = {"bind_cpus": True, "cpu": case["request"]["cpu"], "mem": f"{case['request']['mem_mb']}MiB"}
    programs = {f"p{number}": request for number in range(case["count"] + 2)}
    policy = {"reserve": 0, "cpu_overcommit": 1000}  # so that the planner refuses, and not the sum of CPU
    result = play(sim={"duration": 0}, policy=policy, members={"a": _member(case)}, programs=programs)
    if "held" not in case:
        return sum(map(len, result.placements.values()))
    # A resize, of which a scenario has none: `cores` has the old allocation given back already.
    member, held, taken = result.scenario.members["a"], set(map(int, case["held"])), list[Allocation]()
    while plan := plan_cores(free_cores(member, taken), pieces_of(request["cpu"]), 0, () if taken else held):
        taken.append(plan)
    return len(taken)


def _member(case: dict[str, Any]) -> dict[str, object]:
    pieces = [case["cores"].get(str(core), 0) for core in range(max(map(int, case["cores"])) + 1)]
    nodes = [
        {"cpus": [int(core) for core, its in case["numa"].items() if its == node], "mem": f"{mem_mb}MiB"}
        for node, mem_mb in case.get("numa_mem_mb", {}).items()
    ]
    keys = {"cpu": len(pieces), "mem": f"{case.get('mem_mb', _AMPLE_MB)}MiB", "cpu_pieces": pieces, "numa": nodes}
    return keys | ({"max_shared_cores": case["max_share"]} if "max_share" in case else {})
