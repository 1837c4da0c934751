"""Keeps the fields that a later version stored, when this one rewrites a record.

They stay with the element that they were stored on, and go when it goes. An element of a dict is the same while its
key and its `IDENTITY` are. One of a tuple is the same while its `IDENTITY` is or, if it has none, its whole value.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec


def carry_unknown(new: object, fields: Any, old: object, stored: Any) -> None:
    """Adds to `fields`, which is `new` as plain data, what `stored` has beyond `old`, which was read from it."""
    if isinstance(new, msgspec.Struct) and type(old) is type(new) and _identity(new) == _identity(old):
        _carry_in_struct(new, fields, old, stored)
    elif isinstance(new, dict) and isinstance(old, dict):
        for key in new.keys() & stored.keys():
            carry_unknown(new[key], fields[key], old[key], stored[key])
    elif isinstance(new, tuple) and isinstance(old, tuple):
        _carry_in_tuple(new, fields, old, stored)


def _carry_in_struct(new: msgspec.Struct, fields: dict[str, Any], old: object, stored: dict[str, Any]) -> None:
    for name, was in stored.items():
        if name not in new.__struct_fields__:
            fields[name] = was
        elif isinstance(was, dict | tuple):
            inner = getattr(new, name)
            if isinstance(inner, msgspec.Struct):
                fields.setdefault(name, {})  # it is left out while all its known fields are defaults
            if name in fields:
                carry_unknown(inner, fields[name], getattr(old, name), was)


def _carry_in_tuple(new: Sequence[object], fields: Any, old: Sequence[object], stored: Any) -> None:
    """Elements that cannot be told apart keep their fields only while their number stays, and then in order."""
    before = _positions(old)
    for mark, positions in _positions(new).items():
        if len(before[mark]) == len(positions):
            for at, was_at in zip(positions, before[mark], strict=True):
                carry_unknown(new[at], fields[at], old[was_at], stored[was_at])


def _positions(elements: Sequence[object]) -> defaultdict[object, list[int]]:
    positions = defaultdict[object, list[int]](list)
    for at, element in enumerate(elements):
        if isinstance(element, msgspec.Struct | dict | tuple):
            positions[_identity(element) or msgspec.msgpack.encode(element, order="deterministic")].append(at)
    return positions


def _identity(element: object) -> tuple[object, ...]:
    return tuple(getattr(element, name) for name in getattr(element, "IDENTITY", ()))
