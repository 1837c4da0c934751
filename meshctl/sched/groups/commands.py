"""Committing a proposal, which the leader and an operator do alike."""

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.groups import Group, Proposal
from meshctl.sched.commands.operators import find_program
from meshctl.sched.groups.gang import listed


def committed(group: Group, proposal: Proposal) -> Group:
    return replace(group, proposal=None, target=proposal.members, why=proposal.why, moved=())


def reforming_text(group: Group) -> str:
    return f"{group.name} is being re-formed on {listed(group.target)}: {group.why}"


def reform(doc: Document, name: str) -> Edit:
    """Has nothing to write while a re-form is in flight."""
    program, group = find_program(doc, name), doc.groups.get(name)
    if not program.spec.lockstep:
        raise BadInput(f"{name} is not a lockstep group; `meshctl move` moves it")
    if group and group.target:
        return Edit(doc).expect(group.key)
    if group is None or group.proposal is None:
        raise MeshError(f"no other members are proposed for {name}: {doc.why(name)}")
    group = committed(group, group.proposal)
    id = f"{name}-reform-{doc.revision_of(group.key)}"
    return Edit(doc).put(group).expect(program.key).leave_note(id, "group_reforming", reforming_text(group), name)
