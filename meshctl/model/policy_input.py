"""Policy as operators write it, in a mesh file or after `sched set`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from meshctl.model.errors import BadInput
from meshctl.model.fields import (
    BadField,
    Check,
    at,
    choice,
    duration,
    integer,
    keyword_or,
    number,
    record,
    refuse_repeats,
)
from meshctl.model.names import shown
from meshctl.model.policy import Policy
from meshctl.model.quantities import format_duration, parse_size


def _rate(value: object) -> int:
    return parse_size(re.sub(r"(?i)/s\s*$", "", value) if isinstance(value, str) else value)


POLICY_CHECKS: dict[str, Check[object]] = {
    "tick": duration(least=0.01),
    "min_gain": number(),
    "hold": duration(),
    "dwell": duration(),
    "moves_per_min": integer(),
    "max_in_flight": integer(least=1),
    "move_timeout": duration(least=1),
    "smoothing": duration(),
    "reserve": number(most=0.99),
    "cpu_overcommit": number(least=0.01),
    "mem_overcommit": number(least=0.01),
    "owner_hold": duration(),
    "owner_cpu": number(least=0.001, most=1),
    "owner_psi": number(least=0.001, most=1),
    "guest_gpu_min": number(most=1),
    "lease": duration(),
    "fence": duration(),
    "replace_after": duration(),
    "keep_copies_for": duration(),
    "compact": keyword_or("off", None, duration(least=1)),
    "placement": choice("score", "topsis"),
    "copy_rate": keyword_or("off", 0, _rate),
}


def parse_policy(table: object) -> dict[str, Any]:
    """Only the keys given. Lay them over the mesh's policy, then call `check_policy`."""
    with at("policy"):
        given = record(table, POLICY_CHECKS)
        _check_timing(given)
    return given


def parse_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """As `parse_policy`, from KEY=VALUE arguments."""
    settings = [_split_setting(pair) for pair in pairs]
    refuse_repeats(key for key, _ in settings)
    return parse_policy(dict(settings))


def check_policy(policy: Policy) -> None:
    """Refuses a policy whose timers cannot keep a program to one writer."""
    with at("policy"):
        _check_timing(msgspec.structs.asdict(policy))


def _split_setting(pair: str) -> tuple[str, str]:
    key, equals, value = pair.partition("=")
    if not equals:
        raise BadInput(f"expected KEY=VALUE, such as hold=30s, not {shown(pair)}")
    return key.strip(), value


def _check_timing(given: Mapping[str, Any]) -> None:
    lease, fence, replace_after = given.get("lease"), given.get("fence"), given.get("replace_after")
    if lease is not None and lease < 2:
        raise BadField(f"{format_duration(lease)} is below 2s, the shortest lease that etcd grants", "lease")
    if fence is not None and fence <= 1:
        raise BadField(f"{format_duration(fence)} must be over 1s, as a holder is confirmed once a second", "fence")
    if replace_after is not None and replace_after <= (fence or 1):
        least = "which is over 1s" if fence is None else format_duration(fence)
        cause = f"{format_duration(replace_after)} must be longer than fence ({least}), or a program could run twice"
        raise BadField(cause, "replace_after")
