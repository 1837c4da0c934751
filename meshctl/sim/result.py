"""What a run of a scenario showed."""

import statistics
from dataclasses import dataclass
from typing import NamedTuple

from meshctl.model.hardware import Allocation
from meshctl.model.notes import Note
from meshctl.sim.machine import Level
from meshctl.sim.script import Scenario


@dataclass
class MoveMade:
    at_s: float
    programs: tuple[str, ...]  # in stop order
    index: int
    source: str
    target: str
    forced: bool
    ended_s: float | None = None  # these two are None for one still in flight at the end
    ok: bool | None = None


class Place(NamedTuple):
    member: str
    state: str  # as in `status`
    allocation: Allocation


class Result(NamedTuple):
    scenario: Scenario
    places: dict[str, list[Place]]  # by program, in order of index
    moves: list[MoveMade]
    notes: list[Note]  # their `time` is simulated time
    levels: dict[str, list[Level]]  # by member
    overload_s: float
    step_s: list[float]  # the length of each scheduler call

    @property
    def placements(self) -> dict[str, list[str]]:
        return {name: [place.member for place in places] for name, places in self.places.items()}

    @property
    def tick_ms(self) -> dict[str, float]:
        ordered = sorted(self.step_s)
        figures = {"median": statistics.median(ordered), "p99": ordered[len(ordered) * 99 // 100]}
        return {name: round(seconds * 1000, 3) for name, seconds in figures.items()}


def to_json(result: Result) -> dict[str, object]:
    first = {name: places[0].allocation for name, places in result.places.items() if places}
    return {
        "file": result.scenario.source,
        "placements": result.placements,
        "states": {name: [place.state for place in places] for name, places in result.places.items()},
        "cpus": {name: {str(c): n for c, n in each.cores.items()} for name, each in first.items() if each.cores},
        "gpus": {name: list(each.gpus) for name, each in first.items() if each.gpus},
        "moves": [_move_json(move) for move in result.moves],
        "notes": [
            {"at_s": _plain(n.time), "kind": n.kind, "program": n.program, "member": n.member, "text": n.text}
            for n in result.notes
        ],
        "overload_s": _plain(result.overload_s),
        "tick_ms": result.tick_ms,
    }


def _move_json(move: MoveMade) -> dict[str, object]:
    return {
        "at_s": _plain(move.at_s),
        "ended_s": None if move.ended_s is None else _plain(move.ended_s),
        "programs": list(move.programs),
        "index": move.index,
        "from": move.source,
        "to": move.target,
        "forced": move.forced,
        "ok": move.ok,
    }


def _plain(seconds: float) -> float:
    return int(seconds) if float(seconds).is_integer() else round(seconds, 6)
