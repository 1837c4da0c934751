"""Whether one member's key is enough to run commands on all the others."""

import re
from collections.abc import Iterable, Iterator

from meshctl.client.checks.findings import Finding
from meshctl.model.document import Document
from meshctl.store.settings import StoreSettings

# By series, the first release whose roles hold for a nested transaction (CVE-2026-33343), and the first in which they
# also hold for a watch without an end (GHSA-xg4h-6gfc-h4m8). 3.4 never got the second.
_MENDED = {(3, 4): (42, None), (3, 5): (28, 33), (3, 6): (9, 14), (3, 7): (0, 1)}
_UPGRADE = "put etcd 3.5.33, 3.6.14, 3.7.1 or later on each server"


def judge_roles(settings: StoreSettings, doc: Document, versions: Iterable[str]) -> Iterator[Finding]:
    if settings.scheme == "sqlite":
        return
    if not doc.control.roles:
        text = "the mesh has no roles, so any member's key can run commands on every member"
        first_invite = "run the first `meshctl invite`" if settings.login else None
        yield Finding(
            "roles",
            "warning",
            text,
            first_invite or 'if machines belong to others, see "From a mesh without roles" in docs/roles.md',
        )
        return
    flaws = [flaw for version in sorted(set(versions)) if (flaw := etcd_flaw(version))]
    yield from flaws or [Finding("roles", "ok", "etcd keeps members and users to their roles")]


def etcd_flaw(version: str) -> Finding | None:
    major, minor, patch = map(int, re.findall(r"\d+", version)[:3])
    writes, reads = _MENDED.get((major, minor), (0, 0))
    if patch < writes:
        text = (
            "lets a crafted request pass over the roles, so any member's or user's key can run commands on every member"
        )
        return Finding("roles", "warning", f"etcd {version} {text} (CVE-2026-33343)", _UPGRADE)
    if reads is None or patch < reads:
        text = "lets a crafted watch read past the roles, so a user can see others' `env` values as they are written"
        return Finding("roles", "warning", f"etcd {version} {text}", _UPGRADE)
    return None
