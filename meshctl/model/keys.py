"""How a key of a program or of the policy is declared: as a field of its struct, `Annotated[type, Key(...)]`.

Parsing, `export`, the report of `apply`, restarts and the version gate all read that one declaration.
"""

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_type_hints

import msgspec

from meshctl.model.fields import Check
from meshctl.model.quantities import format_duration, format_size, parse_duration

S = TypeVar("S", bound=msgspec.Struct)

# A capability that begins so is the keeper's to give, as a keeper may be older than its agent.
KEEPER_PREFIX = "keeper."

_as_json = json.JSONEncoder(ensure_ascii=False).encode
_UNITS = {f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGT", 1)}
_UNITS |= {f"{prefix}B": 1000**power for power, prefix in enumerate(("", *"KMGT"))}


class Form(NamedTuple):
    """How a number is spelled."""

    exact: Callable[[Any], object]  # in a mesh file, so that it reads back the same
    readable: Callable[[Any], str]


def _exact_number(value: float) -> float:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _exact_duration(seconds: float) -> object:
    return text if parse_duration(text := format_duration(seconds)) == seconds else seconds


def _exact_size(size: int) -> str:
    return min((f"{size // each}{unit}" for unit, each in _UNITS.items() if size % each == 0), key=len)


NUMBER = Form(_exact_number, lambda value: f"{value:.10g}")
DURATION = Form(_exact_duration, format_duration)
SIZE = Form(_exact_size, format_size)
RATE = Form(lambda rate: f"{_exact_size(rate)}/s", lambda rate: f"{format_size(rate)}/s")


class Key(NamedTuple):
    check: Check[object]  # of what the operator wrote, taken alone
    form: Form = NUMBER
    off: bool = False  # None or 0 is spelled "off"
    restarts: bool = False  # a running process cannot take on a change
    needs: str | None = None  # the capability that every member must have before it may differ from its default
    needed_by: object = None  # the one value that needs it, if the others do not

    def exported(self, value: object) -> object:
        if self.off and not value:
            return "off"
        return self.form.exact(value) if _is_number(value) else msgspec.to_builtins(value)

    def shown(self, value: object) -> str:
        if self.off and not value:
            return "off"
        return self.form.readable(value) if _is_number(value) else plain_text(value)


def plain_text(value: object) -> str:
    return value if isinstance(value, str) else _as_json(msgspec.to_builtins(value))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


@cache
def keys_of(kind: type[msgspec.Struct]) -> Mapping[str, Key]:
    hints = get_type_hints(kind, include_extras=True)
    return {name: hints[name].__metadata__[0] for name in kind.__struct_fields__}


def checks_of(kind: type[msgspec.Struct]) -> dict[str, Check[object]]:
    return {name: key.check for name, key in keys_of(kind).items()}


def needs_of(table: msgspec.Struct) -> tuple[str, ...]:
    """The capabilities that its keys need, as they are set."""
    return tuple(need for _, _, need in _in_need(table))


def without_needs(table: S) -> S:
    """With every key that needs a capability at its default."""
    return msgspec.structs.replace(table, **{name: default for name, default, _ in _in_need(table)})


def _in_need(table: msgspec.Struct) -> list[tuple[str, object, str]]:
    return [
        (name, default, need)
        for name, default, need, only in _gated(type(table))
        if (getattr(table, name) != default if only is None else getattr(table, name) == only)
    ]


@cache
def _gated(kind: type[msgspec.Struct]) -> list[tuple[str, object, str, object]]:
    return [(name, getattr(kind(), name), key.needs, key.needed_by) for name, key in keys_of(kind).items() if key.needs]
