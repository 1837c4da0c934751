"""With roles, what the names mean that a caller gives. Without them nothing here reads the store."""

from meshctl.model.leading import Control
from meshctl.model.meshfile import MeshFile
from meshctl.model.names import split_instance
from meshctl.model.programs import Program
from meshctl.model.record import Span, whole_table
from meshctl.model.rights import check_theirs
from meshctl.model.roles import Grant
from meshctl.sched.commands import users
from meshctl.store.mesh import MeshStore


async def full_name(mesh: MeshStore, reference: str) -> str:
    """Of a program, an array or an instance that may exist."""
    if not (mesh.login and mesh.user):
        return reference
    name = split_instance(reference)[0]
    doc = await mesh.read_spans([whole_table(Grant), _with_tasks(name), _with_tasks(f"{mesh.user}.{name}")])
    return users.known_name(doc, mesh.login, name) + reference.removeprefix(name)


async def own_name(mesh: MeshStore, reference: str, doing: str) -> str:
    """For a call on a member, which would refuse in the same words."""
    reference = await full_name(mesh, reference)
    if mesh.login:
        check_theirs(mesh.login, doing, split_instance(reference)[0])
    return reference


async def with_full_names(mesh: MeshStore, file: MeshFile) -> tuple[MeshFile, dict[str, str]]:
    """Also returns the user of each program that has one."""
    if mesh.login is None:
        return file, {}
    doc = await mesh.read(Control, Grant)
    file = users.as_given_by(doc, mesh.login, file)
    return file, {name: user.name for name in file.programs if (user := doc.user_of(name))}


def _with_tasks(name: str) -> Span:
    return Program.key_of(name), Program.key_of(f"{name}/")  # "/" comes right after "."
