"""An admin's commands on who belongs to a mesh with roles, as edits."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.members import Alive, Release, Site
from meshctl.model.names import shown, suggestion
from meshctl.model.programs import Program
from meshctl.model.roles import GUEST, Certificates, Grant, prefix_of
from meshctl.sched import pause
from meshctl.sched.commands.applying import put_programs

# An invitation may be repeated. Only the latest ones are renewed.
_MOST_CERTIFICATES = 24


def grant_for(doc: Document, asked: Grant) -> Grant:
    """One that stands already keeps its token, so its holder is not shut out, and keeps what is not given anew."""
    if error := doc.unreadable.get(asked.key):
        raise MeshError(error)
    if (old := doc.grants.get(asked.name)) is None:
        taken = (name for name in doc.all_ids(Program) if prefix_of(name) == asked.name)
        if asked.role == "user" and (name := next(taken, None)):
            raise MeshError(f"the program {name} would become that user's; choose another name")
        return replace(asked, account=asked.account or GUEST) if asked.role == "user" else asked
    if old.role != asked.role and (not old.revoked or "user" in (old.role, asked.role)):
        raise MeshError(f"{old.name} is the name of {'an' if old.role == 'admin' else 'a'} {old.role}; choose another")
    if asked.account not in (None, old.account):
        raise MeshError(f"the programs of {old.name} run as {old.account}, which cannot be changed")
    kept = replace(_labelled(old, asked.labels or old.labels), role=asked.role, server=asked.server or old.server)
    return replace(kept, token=asked.token, revoked=False, server=asked.server) if old.revoked else kept


def invite(doc: Document, grant: Grant, pems: Iterable[str]) -> Edit:
    issued = doc.table(Certificates).get(grant.name, Certificates(grant.name))
    return Edit(doc).put(grant, replace(issued, pems=tuple(dict.fromkeys((*pems, *issued.pems)))[:_MOST_CERTIFICATES]))


def find_grant(doc: Document, name: str) -> Grant:
    if name not in doc.grants:
        raise BadInput(f"nobody named {shown(name)} has been invited{suggestion(name, doc.grants)}")
    return doc.grants[name]


def revoke(doc: Document, name: str) -> Edit:
    """Members know each other by the digests in the store, so without its own a member can call none."""
    if (grant := find_grant(doc, name)).revoked:
        return Edit(doc).expect(grant.key)
    edit = Edit(doc).put(replace(grant, revoked=True)).drop(Certificates.key_of(name), Alive.key_of(name))
    if doc.leader and doc.leader.name == name:
        edit.delete(doc.leader.key)
    if member := doc.members.get(name):
        # These count only if they were written with the member.
        beside = (doc.table(Release).get(name), doc.table(Site).get(name))
        edit.put(replace(member, secret_digest="", fingerprint=""), *filter(None, beside))
    return edit


def label(doc: Document, name: str, labels: Mapping[str, str]) -> Edit:
    if (grant := find_grant(doc, name)).role != "member":
        raise BadInput(f"{name} is a person, and only members have labels")
    return Edit(doc).expect(grant.key) if labels == grant.labels else Edit(doc).put(_labelled(grant, labels))


def begin_roles(doc: Document) -> list[Edit]:
    """No member may compact; etcd does that itself. The flag comes last, as it says that all is done."""
    exposed = [program for program in doc.programs.values() if program.spec.env]
    control = replace(doc.control, roles=True, policy=replace(doc.policy, compact=None))
    flag = [] if doc.control.roles else [pause.rewrite_control(doc, control)]
    return [*(put_programs(doc, [program]) for program in exposed), *flag]


def _labelled(grant: Grant, labels: Mapping[str, str]) -> Grant:
    gone = {f"{key}={value}" for key, value in grant.labels.items() - labels.items()}
    return replace(grant, labels=dict(labels), former_labels=tuple(sorted(gone.union(grant.former_labels))))
