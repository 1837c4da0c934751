"""Users' programs: their names, and what they may ask for. etcd and the members enforce it; this says so early."""

from msgspec.structs import replace

from meshctl.model.arrays import array_of
from meshctl.model.document import Document
from meshctl.model.errors import BadInput, Forbidden
from meshctl.model.meshfile import MeshFile
from meshctl.model.names import check_name
from meshctl.model.program_input import parse_program, related
from meshctl.model.rights import needs_role
from meshctl.model.roles import Login
from meshctl.model.screening import why_not_a_users
from meshctl.model.spec import Spec
from meshctl.model.writer import program_table


def new_name(doc: Document, login: Login, name: str) -> str:
    """A user's bare name gets their prefix."""
    is_bare = login.role == "user" and doc.user_of(name) is None
    return check_name("program", f"{login.name}.{name}") if is_bare else name


def known_name(doc: Document, login: Login, name: str) -> str:
    """Likewise, unless it names only an admin's program. `doc` needs the programs that begin with either name."""

    def exists(name: str) -> bool:
        return name in doc.arrays or (name in doc.programs and not doc.programs[name].removed)

    own = new_name(doc, login, name)
    return name if exists(name) and not exists(own) else own


def as_given_by(doc: Document, login: Login, file: MeshFile) -> MeshFile:
    """With its programs' full names, and a user's programs on their account."""
    programs = {}
    for name, spec in file.programs.items():
        is_task = spec.task is not None
        heading = new_name(doc, login, array_of(name) if is_task else name)
        name = check_name("program", f"{heading}.{spec.task}") if is_task else heading
        if doc.user_of(name) != doc.user_of(heading):
            raise BadInput(f"programs.{heading}: an array cannot have the name of a user")
        if name in programs:
            raise BadInput(f"programs.{heading}: it is given twice, with and without its prefix")
        programs[name] = _spec_given_by(doc, login, name, spec)
    return replace(file, programs=programs)


def _spec_given_by(doc: Document, login: Login, name: str, spec: Spec) -> Spec:
    if (user := doc.user_of(name)) is None or user.account is None:
        return spec
    spec = replace(
        spec,
        user=spec.user or user.account,
        colocate_with=spec.colocate_with and new_name(doc, login, spec.colocate_with),
        apart_from=tuple(new_name(doc, login, each) for each in spec.apart_from),
        feeds=tuple(new_name(doc, login, each) for each in spec.feeds),
    )
    if why := why_not_a_users(spec, user.name, user.account):
        raise Forbidden(f"programs.{name}.{why}; that needs the admin role, and a name without a user's prefix")
    if spec.priority > max(limit := doc.policy.user_priority, 0):
        asked = f"programs.{name}.priority: one above user_priority, which is {limit},"
        raise Forbidden(needs_role(login, asked) if login.role == "user" else f"{asked} is not for a user's program")
    if any(related(spec).values()):  # with their prefixes, two names may be one
        parse_program(name, program_table(spec))
    return spec
