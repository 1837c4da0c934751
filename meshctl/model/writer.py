"""A policy and a program as tables of a mesh file, which read back exactly. Defaults are left out."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from meshctl.model.policy import Policy
from meshctl.model.program_input import implied_by
from meshctl.model.quantities import format_duration, parse_duration
from meshctl.model.spec import Spec

SIZE_KEYS = {"mem", "mem_limit", "gpu_mem"}
DURATION_KEYS = {
    *("tick", "hold", "dwell", "move_timeout", "smoothing", "owner_hold", "lease", "fence", "replace_after"),
    *("keep_copies_for", "compact", "ready_timeout", "stop_timeout"),
}
_UNITS = {f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGT", 1)}
_UNITS |= {f"{prefix}B": 1000**power for power, prefix in enumerate(("", *"KMGT"))}


def policy_table(policy: Policy) -> dict[str, Any]:
    defaults = asdict(Policy())
    return {key: _written(key, value) for key, value in asdict(policy).items() if value != defaults[key]}


def program_table(spec: Spec) -> dict[str, Any]:
    values, plain = asdict(spec), asdict(Spec())
    defaults = plain | implied_by({key: value for key, value in values.items() if value != plain[key]})
    return {key: _written(key, value) for key, value in values.items() if value != defaults[key]}


def _written(key: str, value: Any) -> object:
    if key in ("compact", "copy_rate") and not value:
        return "off"
    if key == "copy_rate":
        return f"{_size(value)}/s"
    if key in DURATION_KEYS:
        return text if parse_duration(text := format_duration(value)) == value else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return _size(value) if key in SIZE_KEYS else msgspec.to_builtins(value)


def _size(size: int) -> str:
    return min((f"{size // each}{unit}" for unit, each in _UNITS.items() if size % each == 0), key=len)
