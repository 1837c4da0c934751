"""What `apply` changes, in words that never hold a value of `env`."""

from collections.abc import Iterator, Mapping

from msgspec.structs import asdict

from meshctl.client.values import FieldChange, ProgramChange
from meshctl.model.keys import keys_of, plain_text
from meshctl.model.policy import Policy
from meshctl.model.programs import Program
from meshctl.model.spec import Spec

_KEYS = {**keys_of(Policy), **keys_of(Spec)}
_DEFAULTS = asdict(Spec()) | {"stopped": False}


def setting_text(key: str, value: object) -> str:
    """The value of a policy or program key, as an operator would write it."""
    return _KEYS[key].shown(value) if key in _KEYS else plain_text(value)


def policy_changes(old: Policy, new: Policy) -> tuple[FieldChange, ...]:
    return tuple(_changes(asdict(old), asdict(new)))


def program_change(old: Program | None, new: Program) -> ProgramChange:
    if old is None or old.removed:
        given = [(key, value) for key, value in _settings(new).items() if value != _DEFAULTS[key]]
        fields = [FieldChange(key, None, setting_text(key, value)) for key, value in given]
        fields += _env_changes({}, new.spec.env)
        return ProgramChange(new.array or new.name, "created", False, tuple(fields))
    fields = [*_changes(_settings(old), _settings(new)), *_env_changes(old.spec.env, new.spec.env)]
    restarts = new.generation != old.generation and not new.stopped
    return ProgramChange(new.array or new.name, "updated", restarts, tuple(fields))


def _settings(program: Program) -> dict[str, object]:
    settings = asdict(program.spec) | {"stopped": program.stopped}
    del settings["env"], settings["task"]
    return settings


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[FieldChange]:
    for key, value in new.items():
        if old[key] != value:
            yield FieldChange(key, setting_text(key, old[key]), setting_text(key, value))


def _env_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[FieldChange]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield FieldChange(f"env.{name}", "(hidden)" if name in old else None, "(hidden)" if name in new else None)
