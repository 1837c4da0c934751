"""What peers say to a member, around the passes of a copy. Each connection opens with one call."""

from typing import Annotated

from msgspec import Meta

from meshctl.model.copies import Instant
from meshctl.model.frozen import Frozen
from meshctl.model.notes import ANYONE
from meshctl.model.output import Stretch
from meshctl.model.process import Spent
from meshctl.model.standbys import State

GET_PRECOPY_PASSES = 2

Count = Annotated[int, Meta(ge=0)]


class Call(Frozen, frozen=True, tag=True):
    secret: bytes  # whose digest the store holds


class Fetch(Call, frozen=True):
    """From the target of a move. Steps follow."""

    move: str


class Sync(Call, frozen=True):
    """From a holder to a standby. Welcome comes back, steps follow, and the last is Commit."""

    holder: str
    states: tuple[State, ...]
    is_urgent: bool  # it may be the last for long


class GetState(Call, frozen=True):
    """From a client with a ticket. The pre-copy passes and a last one come back, and then Done."""

    id: str
    of_standby: bool = False


class GetStates(Call, frozen=True):
    """From a client with a ticket. Each GiveState that follows is answered as a GetState is, until Bye."""

    changes_only: bool


class PutBundle(Call, frozen=True):
    """From a client with a ticket. The member asks for what it lacks, and keeps the bundle until the client's Bye."""

    bundle: str
    members_have_it: bool  # so it asks them first


class GetBundle(Call, frozen=True):
    """From any member, which asks for what it lacks."""

    bundle: str


class PutState(Call, frozen=True):
    """From a client with a ticket. After Done it sends one last pass, and gets Done again."""

    id: str
    replace: bool
    by: str = ANYONE


class ListLog(Call, frozen=True):
    """From a client with a ticket. A LogListing comes back."""

    id: str
    last_lines: Count | None
    of_standby: bool = False
    generation: int | None = None  # of a job: only what it has written since that run began


class ReadLog(Call, frozen=True):
    """From a client with a ticket. LogPieces come back, and then LogEnd."""

    id: str
    epoch: int
    offset: Count
    end: Count | None  # None: new output too, for as long as the member can spare the connection
    of_standby: bool = False


class LogListing(Frozen, frozen=True):
    stretches: list[Stretch]


class LogPiece(Frozen, frozen=True, tag=True):
    offset: int
    data: bytes


class LogEnd(Frozen, frozen=True, tag=True):
    pass


class Done(Frozen, frozen=True):
    pass


class Step(Frozen, frozen=True, tag=True):
    pass


class SendPass(Step, frozen=True):
    id: str
    final: bool


class GiveState(Step, frozen=True):
    id: str
    precopy_passes: Annotated[int, Meta(ge=0, le=GET_PRECOPY_PASSES)]
    of_standby: bool


class TakeCheckpoint(Step, frozen=True):
    """Of a program that keeps its memory, to be sent ahead. Done comes back."""

    id: str


class AwaitSeal(Step, frozen=True):
    pass


class Bye(Step, frozen=True):
    pass


class Welcome(Frozen, frozen=True):
    has: Instant | None  # of all those states
    resumes: bool  # it remembers the last pass of each


class TakePass(Step, frozen=True):
    id: str


class TakeSnapshot(Step, frozen=True):
    id: str


class TakeLog(Step, frozen=True):
    id: str


class Commit(Step, frozen=True):
    """After a snapshot of each state, or of none if they have not changed. Done comes back."""

    instant: Instant
    age_s: float
    is_last: bool


class Sealed(Frozen, frozen=True):
    stopped_ago_s: float | None  # since the first of the unit was gone; None if none of it was running
    spent: dict[str, Spent] = {}  # by its jobs
