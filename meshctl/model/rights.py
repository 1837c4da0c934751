"""The keys that each role may read and write. etcd enforces this; an admin and a server have its root role."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.errors import Forbidden
from meshctl.model.groups import Group, RoundTrips, Survey
from meshctl.model.leading import CandidateList, CatchUp, Leader, MeshTime, MoveBudget, PauseTimer, SchedulerFault
from meshctl.model.members import Alive, Failing, Leftover, Load, Marks, Member, Release, Report, Site, Standing
from meshctl.model.moves import Move, Outcome, Request, Ticket
from meshctl.model.notes import PendingNote
from meshctl.model.programs import Erasure, Instance, Program, ProgramHistory
from meshctl.model.record import PRIVATE, Record, Span, one_key, starting_with, whole_table
from meshctl.model.roles import Env, Login, prefix_of
from meshctl.model.standbys import Standby

_PUBLIC: Span = (PRIVATE[1], "o")
_NOTES = starting_with("n/")
# Any member may lead, or be an end of a move.
_OF_ALL_MEMBERS: tuple[type[Record], ...] = (
    *(Leader, CatchUp, MeshTime, MoveBudget, CandidateList, SchedulerFault, PauseTimer, PendingNote),
    *(Instance, Erasure, ProgramHistory, Move, Outcome, Request, Group, Survey, Standing, Failing),
)
_OF_ONE_MEMBER = (Member, Alive, Marks, Release, Site, Load, Report, RoundTrips)
# A user's are named as their programs are, or else begin with "NAME@".
OF_A_USERS_PROGRAM = (Program, Env, Request)
OF_A_USER = (Ticket, PendingNote)


class Rights(NamedTuple):
    read: list[Span]
    write: list[Span]  # these can be read too


def rights_of(login: Login) -> Rights:
    name = login.name
    if login.role == "member":
        own = [*(one_key(kind.key_of(name)) for kind in _OF_ONE_MEMBER), Leftover.span_of(name), Standby.span_of(name)]
        return Rights([(PRIVATE[0], _PUBLIC[1])], [*map(whole_table, _OF_ALL_MEMBERS), _NOTES, *own])
    keys = [*(kind.key_of(f"{name}.") for kind in OF_A_USERS_PROGRAM), *(kind.key_of(f"{name}@") for kind in OF_A_USER)]
    return Rights([_PUBLIC], list(map(starting_with, keys)))


def readable_parts(login: Login | None, span: Span) -> list[Span]:
    """etcd refuses a range of which any part is closed to the caller. The public part comes last."""
    if login is None or login.role != "user" or span[0] >= _PUBLIC[0]:
        return [span]
    return [starting_with(Env.key_of(f"{login.name}.")), *([(_PUBLIC[0], span[1])] * (span[1] > _PUBLIC[0]))]


def in_the_name_of(user: str, writes: Mapping[str, Record | None]) -> dict[str, Record | None]:
    """Moves the notes that a command leaves to where its user may write."""
    notices = [replace(each, id=f"{user}@{each.id}") for each in writes.values() if isinstance(each, PendingNote)]
    others = {key: each for key, each in writes.items() if not isinstance(each, PendingNote)}
    return others | {notice.key: notice for notice in notices}


def refused_keys(login: Login, keys: Iterable[str]) -> list[str]:
    spans = rights_of(login).write
    return [] if login.is_root else [key for key in keys if not any(start <= key < end for start, end in spans)]


def why_refused(login: Login, keys: Iterable[str]) -> str | None:
    """Puts etcd's refusal of a write into words."""
    if not (refused := refused_keys(login, keys)):
        return None
    table, _, ident = refused[0].rpartition("/")
    if table == Ticket.TABLE:
        return needs_role(login, "calling a member for state, output or files", "the user or admin role")
    if table in (kind.TABLE for kind in OF_A_USERS_PROGRAM):
        return _not_theirs(login, "changing", ident.partition(":")[0])
    return needs_role(login, "this")


def check_theirs(login: Login, doing: str, program: str) -> None:
    """For state and output, which are not in the store. The member that has them asks, as the client did."""
    if not (login.is_root or (login.role == "user" and prefix_of(program) == login.name)):
        raise Forbidden(_not_theirs(login, doing, program))


def _not_theirs(login: Login, doing: str, program: str) -> str:
    return needs_role(login, f"{doing} {program}") + ", which covers only their own programs" * (login.role == "user")


def needs_role(login: Login, what: str, needed: str = "the admin role") -> str:
    return f"{what} needs {needed}, and {login.name} has the {login.role} role"
