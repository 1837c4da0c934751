"""What `apply` changes, in words that never hold a value of `env`."""

import json
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import asdict

from meshctl.client.values import FieldChange, ProgramChange
from meshctl.model.policy import Policy
from meshctl.model.programs import Program
from meshctl.model.quantities import format_duration, format_size
from meshctl.model.spec import Spec
from meshctl.model.writer import DURATION_KEYS, SIZE_KEYS


def setting_text(key: str, value: object) -> str:
    """The value of a policy or program key, as an operator would write it."""
    if key in ("compact", "copy_rate") and not value:
        return "off"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value if isinstance(value, str) else json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
    if key == "copy_rate":
        return f"{format_size(value)}/s"
    return (
        format_duration(value) if key in DURATION_KEYS else format_size(value) if key in SIZE_KEYS else f"{value:.10g}"
    )


def policy_changes(old: Policy, new: Policy) -> tuple[FieldChange, ...]:
    return tuple(_changes(asdict(old), asdict(new)))


def program_change(old: Program | None, new: Program) -> ProgramChange:
    if old is None or old.removed:
        given = _changes(_settings(Program(new.name, "", Spec())), _settings(new))
        fields = [*(FieldChange(each.key, None, each.new) for each in given), *_env_changes({}, new.spec.env)]
        return ProgramChange(new.name, "created", False, tuple(fields))
    fields = [*_changes(_settings(old), _settings(new)), *_env_changes(old.spec.env, new.spec.env)]
    return ProgramChange(new.name, "updated", new.generation != old.generation and not new.stopped, tuple(fields))


def _settings(program: Program) -> dict[str, object]:
    return {key: value for key, value in asdict(program.spec).items() if key != "env"} | {"stopped": program.stopped}


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[FieldChange]:
    for key, value in new.items():
        if old[key] != value:
            yield FieldChange(key, setting_text(key, old[key]), setting_text(key, value))


def _env_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[FieldChange]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield FieldChange(f"env.{name}", "(hidden)" if name in old else None, "(hidden)" if name in new else None)
