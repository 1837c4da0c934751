"""The version gate: a command may not make a record need what some member cannot do."""

from collections.abc import Iterable

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError
from meshctl.model.keys import KEEPER_PREFIX
from meshctl.model.members import Member
from meshctl.model.names import some_of


def new_needs(edits: Iterable[Edit]) -> set[str]:
    """What a record needed already does not count, so an old member that joins late blocks no other change to it."""
    needs: set[str] = set()
    for edit in edits:
        for key, record in edit.writes.items():
            if record and (wanted := record.needs):
                old = edit.stored(key)
                needs |= set(wanted).difference(old.needs if old else ())
    return needs


def check_members(doc: Document, needs: Iterable[str]) -> None:
    """Members that are down count too: one that came back would have to stop, and leave its programs untended."""
    members = doc.all_ids(Member)
    for need in sorted(needs):
        if lacking := [name for name in members if need not in doc.release_of(name).capabilities]:
            raise MeshError(_refusal(doc, need, lacking))


def _refusal(doc: Document, need: str, lacking: list[str]) -> str:
    of_keeper = need.startswith(KEEPER_PREFIX)
    who = some_of([_described(doc, name, of_keeper) for name in lacking])
    remedy = "upgrade meshctl there and restart the agent"
    if of_keeper:
        remedy = "upgrade meshctl there, drain it, and start the agent again after `meshctl agent stop`"
    if not all(map(doc.is_up, lacking)):
        remedy += ", or `meshctl member forget` one that is gone for good"
    return f"{need.removeprefix(KEEPER_PREFIX)} needs a later meshctl on {who}: {remedy}"


def _described(doc: Document, member: str, of_keeper: bool) -> str:
    release = doc.release_of(member)
    version = f"keeper {release.keeper_version}" if of_keeper else release.version
    return f"{member} ({version}{'' if doc.is_up(member) else ', down'})"
