"""A policy and a program as tables of a mesh file, which read back exactly. Defaults are left out."""

from typing import Any

from msgspec.structs import asdict

from meshctl.model.keys import keys_of
from meshctl.model.policy import Policy
from meshctl.model.program_input import implied_by
from meshctl.model.spec import Spec


def policy_table(policy: Policy) -> dict[str, Any]:
    return _table(policy, asdict(Policy()) | ({"min_gain": None} if policy.sets_min_gain else {}))


def program_table(spec: Spec) -> dict[str, Any]:
    plain = asdict(Spec())
    return _table(spec, plain | implied_by({key: value for key, value in asdict(spec).items() if value != plain[key]}))


def _table(values: Policy | Spec, defaults: dict[str, Any]) -> dict[str, Any]:
    keys = keys_of(type(values))
    return {name: keys[name].exported(value) for name, value in asdict(values).items() if value != defaults[name]}
