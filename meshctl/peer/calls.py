"""What peers say to a member, around the passes of a copy. Each connection opens with one call."""

from typing import Annotated

from msgspec import Meta

from meshctl.model.frozen import Frozen
from meshctl.model.notes import ANYONE
from meshctl.model.output import Stretch

GET_PRECOPY_PASSES = 2

Count = Annotated[int, Meta(ge=0)]


class Call(Frozen, frozen=True, tag=True):
    secret: bytes  # whose digest the store holds


class Fetch(Call, frozen=True):
    """From the target of a move. Steps follow."""

    move: str


class GetState(Call, frozen=True):
    """From a client with a ticket. The pre-copy passes and a last one come back, and then Done."""

    id: str


class PutState(Call, frozen=True):
    """From a client with a ticket. After Done it sends one last pass, and gets Done again."""

    id: str
    replace: bool
    by: str = ANYONE


class ListLog(Call, frozen=True):
    """From a client with a ticket. A LogListing comes back."""

    id: str
    last_lines: Count | None


class ReadLog(Call, frozen=True):
    """From a client with a ticket. LogPieces come back, and then LogEnd."""

    id: str
    epoch: int
    offset: Count
    end: Count | None  # None: new output too, for as long as the member can spare the connection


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


class AwaitSeal(Step, frozen=True):
    pass


class Bye(Step, frozen=True):
    pass


class Sealed(Frozen, frozen=True):
    stopped_ago_s: float | None  # since the first of the unit was gone; None if none of it was running
