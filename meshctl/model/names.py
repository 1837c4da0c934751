"""Names that are safe as store keys and directory names, and users' words as errors quote them."""

import difflib
import re
from collections.abc import Iterable

from meshctl.model.errors import BadInput

# Twice Linux's longest host name, and short enough to take a suffix in a 255-byte file name.
MAX_NAME_BYTES = 128
_MAX_SHOWN = 60
_NAMES_SHOWN = 5


def check_name(kind: str, name: str) -> str:
    """Returns `name` if a program, member or mesh may have it."""
    if fault := _fault_in(name):
        raise BadInput(f"the {kind} name {shown(name)} {fault}")
    return name


def split_instance(text: str) -> tuple[str, int | None]:
    """The program and index in "web:2"; the index is None in "web"."""
    program, colon, index = text.partition(":")
    check_name("program", program)
    if not colon:
        return program, None
    if not re.fullmatch(r"[0-9]{1,9}", index):
        raise BadInput(f"{shown(text)} needs a replica's number after the colon, as in '{program}:0'")
    return program, int(index)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message that offers the closest known word, or "" if none is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    closest = difflib.get_close_matches(word[:MAX_NAME_BYTES].casefold(), by_folded, n=1)
    return f" (did you mean {by_folded[closest[0]]!r}?)" if closest else ""


def some_of(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def shown(value: object) -> str:
    """A value for an error message: short, and with no control characters. A list or table may hold secrets."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case str():
            return repr(value) if len(value) <= _MAX_SHOWN else f"{value[:_MAX_SHOWN]!r}..."
        case int() if abs(value) >= 10**_MAX_SHOWN:
            return "a huge number"
        case list() | tuple():
            return "a list"
        case dict():
            return "a table"
    return str(value)


def _fault_in(name: str) -> str | None:
    if not name:
        return "is empty"
    if stray := re.search(r"[^\w.-]|\.\.", name):
        return f"contains {stray[0]!r}; use letters, digits, '_', '-' and single dots"
    if name[0] in "-.":
        return f"starts with {name[0]!r}"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"is longer than the limit of {MAX_NAME_BYTES} bytes"
    return None
