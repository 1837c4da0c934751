"""Checks for the values in a user's table.

A check takes what was written and returns its meaning, or raises BadInput with the cause alone.
`at` and `in_source` add the key path and the file on the way out.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from meshctl.model.errors import BadInput
from meshctl.model.names import check_name, shown, suggestion
from meshctl.model.quantities import format_duration, parse_duration

T = TypeVar("T")
Check = Callable[[object], T]

_LARGEST = 10**9
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class BadField(BadInput):
    """A cause, and the keys and list positions that lead to it."""

    def __init__(self, cause: str, *path: str | int) -> None:
        super().__init__(f"{''.join(map(_step, path)).removeprefix('.')}: {cause}")
        self.cause = cause
        self.path = path


def _step(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    return f".{key}" if re.fullmatch(r"[\w-]{1,128}", key) else f".{shown(key)}"


@contextmanager
def at(*path: str | int) -> Iterator[None]:
    """Puts `path` in front of the key path of any BadInput."""
    try:
        yield
    except BadField as error:
        raise BadField(error.cause, *path, *error.path) from None
    except BadInput as error:
        raise BadField(str(error), *path) from None


@contextmanager
def in_source(source: str) -> Iterator[None]:
    """Puts the file's name in front of any BadInput."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{source if source.isprintable() else repr(source)}: {error}") from None


def table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        # Text here may be a misplaced secret, as in env = "TOKEN=...".
        raise BadInput(f"expected a table of keys and values, not {'text' if isinstance(value, str) else shown(value)}")
    return value


def record(value: object, checks: Mapping[str, Check[object]], *, required: Iterable[str] = ()) -> dict[str, Any]:
    """The keys that were given, each through its check. Any other key is an error."""
    checked = {}
    for key, item in table(value).items():
        with at(key):
            if key not in checks:
                raise BadInput("unknown key" + (suggestion(key, checks) or f"; the keys are {', '.join(checks)}"))
            checked[key] = checks[key](item)
    for key in required:
        if key not in checked:
            raise BadField("this key is required", key)
    return checked


def table_of(check_key: Check[str], check: Check[T]) -> Check[dict[str, T]]:
    """A table whose keys the user chooses. Sorted, so that equal tables are stored as equal bytes."""

    def check_table(value: object) -> dict[str, T]:
        checked = {}
        for key, item in table(value).items():
            with at(key):
                name = check_key(key)
                if name in checked:
                    raise BadInput("this key is given twice")
                checked[name] = check(item)
        return dict(sorted(checked.items()))

    return check_table


def list_of(check: Check[T], *, unique: bool = False) -> Check[tuple[T, ...]]:
    """One string stands for a list of one."""

    def check_list(value: object) -> tuple[T, ...]:
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list | tuple):
            raise BadInput(f"expected a list, not {shown(value)}")
        checked = []
        for index, item in enumerate(items):
            with at(index):
                checked.append(check(item))
        if unique:
            refuse_repeats(checked)
        return tuple(checked)

    return check_list


def refuse_repeats(items: Iterable[object]) -> None:
    seen = set()
    for item in items:
        if item in seen:
            raise BadInput(f"{shown(item)} is given twice")
        seen.add(item)


def text(value: object) -> str:
    """Any string that can be stored and handed to a process. Errors never quote it: it may be a secret."""
    if not isinstance(value, str):
        raise BadInput("expected text; put the value in quotes")
    if "\0" in value:
        raise BadInput("contains a NUL byte")
    if re.search("[\ud800-\udfff]", value):
        raise BadInput("is not valid Unicode text")
    return value


def word(value: object) -> str:
    """One line of text that is not empty, without the spaces around it."""
    stripped = text(value).strip()
    if not stripped:
        raise BadInput("is empty")
    if not stripped.isprintable():
        raise BadInput(f"{shown(value)} contains a control character or an invisible one")
    return stripped


def name_of(kind: str) -> Check[str]:
    return lambda value: check_name(kind, text(value))


def boolean(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and (folded := value.strip().lower()) in _BOOLEANS:
        return _BOOLEANS[folded]
    raise BadInput(f"expected true or false, not {shown(value)}")


def choice(*options: str) -> Check[str]:
    """One of the lower-case `options`, written in any case."""

    def check_choice(value: object) -> str:
        folded = value.strip().lower() if isinstance(value, str) else ""
        if folded not in options:
            listed = ", ".join(map(repr, options))
            raise BadInput(f"expected one of {listed}, not {shown(value)}{suggestion(folded, options)}")
        return folded

    return check_choice


def keyword_or(keyword: str, meaning: object, check: Check[object]) -> Check[object]:
    """`keyword`, in any case, gives `meaning`; all else goes through `check`."""

    def check_either(value: object) -> object:
        if isinstance(value, str) and value.strip().lower() == keyword:
            return meaning
        try:
            return check(value)
        except BadInput as error:
            raise BadInput(f'{error} (or write "{keyword}")') from None

    return check_either


def number(least: float = 0, most: float = _LARGEST) -> Check[float]:
    """A number in a range, ends included. Text is read too, as flags and settings are text."""

    def check_number(value: object) -> float:
        amount = _amount(value)
        if amount < least:
            raise BadInput(f"{shown(value)} is " + ("negative" if least == 0 else f"below the least, {least}"))
        if amount > most:
            raise BadInput(f"{shown(value)} is above the most, {most}")
        return float(amount)

    return check_number


def integer(least: int = 0, most: int = _LARGEST) -> Check[int]:
    in_range = number(least, most)

    def check_integer(value: object) -> int:
        amount = in_range(value)
        if not amount.is_integer():
            raise BadInput(f"expected a whole number, not {shown(value)}")
        return int(amount)

    return check_integer


def duration(least: float = 0) -> Check[float]:
    def check_duration(value: object) -> float:
        seconds = parse_duration(value)
        if seconds < least:
            raise BadInput(f"{shown(value)} is below the least, {format_duration(least)}")
        return seconds

    return check_duration


def _amount(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise BadInput(f"expected a number, not {shown(value)}")
    try:
        amount = float(value) if isinstance(value, str) else value
    except ValueError:
        raise BadInput(f"expected a plain number such as 2 or 0.5, not {shown(value)}") from None
    if isinstance(amount, float) and not math.isfinite(amount):
        raise BadInput(f"expected a finite number, not {shown(value)}")
    return amount
