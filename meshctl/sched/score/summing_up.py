"""Putting into one line why each of many members is ruled out."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypeVar

Why = TypeVar("Why", int, str)

_MOST_NAMED = 4


def summed_up(against: Mapping[str, Why], of_member: Callable[[str], str], of_many: Callable[[Why], str]) -> str:
    """Names the members of a small mesh, and counts those of a large one."""
    if not against:
        return "there is no other member"
    if len(against) <= _MOST_NAMED:
        return "; ".join(f"{name}: {of_member(name)}" for name in against)
    counts = sorted(Counter(against.values()).items())
    return "; ".join(f"{count} of {len(against)}: {of_many(why)}" for why, count in counts)
