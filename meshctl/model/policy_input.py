"""Policy as operators write it, in a mesh file or after `sched set`."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from meshctl.model.errors import BadInput
from meshctl.model.fields import BadField, at, record, refuse_repeats
from meshctl.model.keys import checks_of
from meshctl.model.names import shown
from meshctl.model.policy import Policy
from meshctl.model.quantities import format_duration

_CHECKS = checks_of(Policy)


def parse_policy(table: object) -> dict[str, Any]:
    """Only the keys given. Lay them over the mesh's policy, then call `check_policy`."""
    with at("policy"):
        given = record(table, _CHECKS)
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
