"""Whether the agents, their keepers and this command are all of one version."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from meshctl.client.checks.findings import Finding
from meshctl.model.document import Document
from meshctl.model.names import some_of


def judge_versions(doc: Document, own: str) -> list[Finding]:
    """Members that are down count too, as they do for the version gate."""
    if not doc.members:
        return []
    return list(_behind(doc, own)) or [
        Finding("versions", "ok", f"every agent and keeper is {own}, as is this command")
    ]


def _behind(doc: Document, own: str) -> Iterator[Finding]:
    releases = [doc.release_of(name) for name in doc.members]
    newest = max([own, *(each.version for each in releases)], key=_order)
    for version, names in _by_version((each.version, each.name) for each in releases if each.version != newest):
        text = f"a mixed mesh: {names} on {version}, behind {newest}; what needs {newest} is refused meanwhile"
        mend = f"on one machine at a time, install {newest} and `systemctl restart meshctl-agent`; programs run on"
        yield Finding("versions", "warning", text, mend)
    apart = [each for each in releases if each.keeper_version != each.version]
    for version, names in _by_version((each.keeper_version, each.name) for each in apart):
        mend = "when it suits you, drain the member and `systemctl restart meshctl` there, which ends its programs"
        yield Finding("versions", "warning", f"{names}: the keeper is still {version}", mend)
    if own != newest:
        yield Finding("versions", "warning", f"this command is {own}, behind {newest}", f"install {newest} here")


def _by_version(members: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    names = defaultdict(list)
    for version, name in members:
        names[version].append(name)
    return [(version, some_of(names[version])) for version in sorted(names, key=_order)]


def _order(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)]
