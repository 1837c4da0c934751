"""Whether `placement = "topsis"` picks the member that Proxmox VE's tests expect."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.findings import Finding
from bench.scheduler.common import play

FORMAT = "JSON list of {members: {NAME: SIZE}, running: [SIZE with on], start: SIZE, best}; SIZE is {cpu, mem_mb}"
_POLICY = {"placement": "topsis", "reserve": 0, "cpu_overcommit": 1000, "mem_overcommit": 1000}


def run(path: Path | None) -> Iterator[Finding]:
    if path is None:
        yield Finding("skipped: no --topsis-cases")
        return
    cases = json.loads(path.read_bytes())
    wrong = [(number, chosen) for number, case in enumerate(cases) if (chosen := _place(case)) != [case["best"]]]
    for number, chosen in wrong:
        yield Finding(f"case {number}: expected {cases[number]['best']}, got {chosen}")
    yield Finding(f"{len(cases) - len(wrong)} of {len(cases)} cases agree", bool(cases) and not wrong)


def _place(case: dict[str, Any]) -> list[str]:
    # The cases give reservations alone, and some reserve more than a member has.
    programs = {
        f"r{number}": _size(each) | {"on": each["on"], "use_cpu": 0, "use_mem": 0}
        for number, each in enumerate(case["running"])
    }
    members = {name: _size(size) for name, size in case["members"].items()}
    result = play(
        sim={"duration": 0}, policy=_POLICY, members=members, programs=programs | {"new": _size(case["start"])}
    )
    return result.placements["new"]


def _size(size: dict[str, Any]) -> dict[str, object]:
    return {"cpu": size["cpu"], "mem": f"{size['mem_mb']}MiB"}
