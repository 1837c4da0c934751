"""The mesh file that a seed picks. Timers are short, so that a minute holds many moves and losses."""

from random import Random
from typing import Any, Literal

from msgspec.structs import replace

from meshctl.model.meshfile import MeshFile
from meshctl.model.spec import Spec
from tests.fakes.programs import FINISHES

_HOOK = ("hook",)


def pick_file(
    rng: Random, spec: dict[str, Any], given_policy: dict[str, object], pairs: float, gangs: bool
) -> MeshFile:
    """`spec` and `given_policy` are not left to chance; `pairs` is the share of units that have two programs."""
    programs: dict[str, Spec] = {}
    for name in ("p", "q")[: rng.choice((1, 1, 2))]:
        unit = _unit(rng, name, spec, pairs)
        programs |= _as_a_gang(rng, name, unit) if gangs and (name == "p" or rng.random() < 0.4) else unit
    policy = {
        "tick": rng.choice((1.0, 2.0)),
        "hold": 1.0,
        "move_cost": rng.choice((0.0, 0.1)),
        "smoothing": 0.5,
        "owner_hold": 0.5,
        "dwell": rng.choice((2.0, 15.0)),
        "moves_per_min": rng.choice((1, 3, 20)),
        "max_in_flight": rng.choice((1, 2)),
        "move_timeout": rng.choice((3.0, 8.0)),
        "keep_copies_for": rng.choice((4.0, 10.0, 7 * 86400.0)),
        "lease": rng.choice((2.0, 2.0, 4.0)),
    }
    return MeshFile({**policy, **pick_fence(rng), **given_policy}, programs)


def pick_fence(rng: Random) -> dict[str, object]:
    fence_s = rng.choice((1.5, 1.5, 1.5, 3.0, 8.0))
    return {"fence": fence_s, "replace_after": fence_s + 0.1}


def _unit(rng: Random, name: str, given: dict[str, Any], pairs: float) -> dict[str, Spec]:
    shared: dict[str, Any] = {
        "on_loss": rng.choice(("wait", "replace")),
        "replicas": rng.choice((1, 1, 1, 1, 2, "all")),
        **given,
    }
    if rng.random() < 0.12:
        shared |= {"migrate": "stateless", "on_loss": "replace", "exclusive": False, "standbys": 0}
    programs = {name: _spec(rng, shared)}
    if rng.random() < pairs:
        programs[f"{name}-feeder"] = _spec(rng, shared | {"colocate_with": name, "feeds": (name,)})
    return programs


def _spec(rng: Random, given: dict[str, Any]) -> Spec:
    fields: dict[str, Any] = {
        "kind": "job" if rng.random() < 0.15 else "service",
        "can_move": _HOOK if rng.random() < 0.15 else (),
        "before_stop": _HOOK if rng.random() < 0.2 else (),
        "ports": {"main": "auto"} if rng.random() < 0.2 else {},
        "exclusive": rng.random() < 0.95,
    }
    spec = Spec(("run",), cpu=0.5, ready_timeout=1.0, stop_timeout=1.5, max_restarts=1, **(fields | given))
    return _of_kind(spec, spec.kind)


def _of_kind(spec: Spec, kind: Literal["service", "job"]) -> Spec:
    return replace(spec, kind=kind, env={FINISHES: ""} if kind == "job" else {})


def _as_a_gang(rng: Random, name: str, unit: dict[str, Spec]) -> dict[str, Spec]:
    size, lead = rng.choice((2, 2, 3)), _of_kind(unit[name], "job" if rng.random() < 0.3 else unit[name].kind)
    lead = replace(lead, lockstep=True, group_size=size, exclusive=True, can_move=())
    return {each: replace(spec, replicas=size) for each, spec in (unit | {name: lead}).items()}
