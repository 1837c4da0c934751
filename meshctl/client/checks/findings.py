"""The results of checks."""

from typing import Literal

from meshctl.client.values import Value

Check = Literal["store", "leader", "sensors", "cgroups", "peers", "clocks"]
_NAMES_SHOWN = 5


class Finding(Value, frozen=True):
    check: Check
    level: Literal["ok", "warning", "problem"]
    text: str
    mend: str | None = None


class Diagnosis(Value, frozen=True):
    store: str
    mesh: str
    reachable: bool
    ok: bool  # warnings do not count against it
    findings: list[Finding]


def some_of(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
