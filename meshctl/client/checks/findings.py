"""The results of checks."""

from typing import Literal

from meshctl.client.values import Value

Check = Literal[
    "store", "leader", "versions", "sensors", "disks", "cgroups", "programs", "standbys", "peers", "clocks", "roles"
]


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
