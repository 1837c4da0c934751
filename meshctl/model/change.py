"""The kinds of record, and a change to one record as it is read from the store."""

from msgspec import Struct

from meshctl.model.codec import Undecodable, decode
from meshctl.model.groups import Group, RoundTrips, Survey
from meshctl.model.leading import (
    CandidateList,
    CatchUp,
    Control,
    Leader,
    MeshTime,
    MoveBudget,
    Pause,
    PauseTimer,
    SchedulerFault,
)
from meshctl.model.members import Alive, Failing, Leftover, Load, Marks, Member, Release, Report, Site, Standing
from meshctl.model.moves import Move, Outcome, Request, Ticket
from meshctl.model.notes import PendingNote
from meshctl.model.programs import Erasure, Instance, Program, ProgramHistory
from meshctl.model.record import Record
from meshctl.model.roles import Authority, Certificates, Env, Grant, Servers
from meshctl.model.standbys import Standby

KINDS: dict[str, type[Record]] = {
    kind.TABLE: kind
    for kind in (
        *(Control, Pause, Leader, MeshTime, MoveBudget, CandidateList, PendingNote, SchedulerFault, CatchUp),
        *(Member, Release, Site, Alive, Marks, Standing, Load, Report, Leftover, Standby, Failing),
        *(Program, Instance, ProgramHistory, Erasure, Move, Outcome, Request, Ticket),
        *(Group, Survey, RoundTrips, Grant, Servers, Env, Certificates, Authority, PauseTimer),
    )
}


class Change(Struct, frozen=True):
    key: str
    record: Record | None  # None: deleted, or not readable
    revision: int  # 0: deleted
    raw: bytes = b""
    error: str | None = None


def read_change(key: str, raw: bytes | None, revision: int) -> Change:
    if raw is None:
        return Change(key, None, 0)
    kind = KINDS.get(key.rpartition("/")[0])
    if kind is None:  # a table that a later version added
        return Change(key, None, revision)
    try:
        record = decode(kind, raw, f"record {key}")
    except Undecodable as error:
        return Change(key, None, revision, error=str(error))
    if record.key != key:
        return Change(key, None, revision, error=f"record {key} cannot be read: it describes {record.key}")
    return Change(key, record, revision, raw)
