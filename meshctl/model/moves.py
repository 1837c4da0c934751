"""Records about moves. `sched/moves/phases.py` has the rules of their life."""

from typing import Literal

from meshctl.model.hardware import Allocation
from meshctl.model.process import Spent
from meshctl.model.programs import instance_id
from meshctl.model.record import Record

Phase = Literal["copying", "handoff", "starting"]
Stage = Literal["working", "postponed", "copied", "failed", "ready", "unready"]


class Move(Record, frozen=True):
    TABLE = "d/move"
    id: str
    programs: tuple[str, ...]  # in stop order
    index: int
    source: str
    target: str
    phase: Phase = "copying"
    forced: bool = False
    why: str = ""
    returning: bool = False  # undoes a move whose unit did not become ready
    on_source: dict[str, Allocation] = {}  # cores and GPUs, by instance
    on_target: dict[str, Allocation] = {}

    def __hash__(self) -> int:
        return hash((self.id, self.phase))

    @property
    def ident(self) -> str:
        return self.id

    @property
    def instances(self) -> tuple[str, ...]:
        return tuple(instance_id(program, self.index) for program in self.programs)

    @property
    def outcome_keys(self) -> tuple[str, ...]:
        return tuple(Outcome.key_of(f"{self.id}:{member}") for member in (self.source, self.target))


class Outcome(Record, frozen=True):
    """One end's last word on a move."""

    TABLE = "d/outcome"
    move: str
    member: str
    stage: Stage
    programs: tuple[str, ...] = ()
    detail: str = ""
    beats: int = 0  # rises with any progress, such as hashing, that moves no bytes
    done_bytes: int = 0
    total_bytes: int = 0
    sent_bytes: int = 0
    stopped_at: float | None = None  # when the unit stopped, on the target's CLOCK_BOOTTIME
    gap_s: float | None = None
    by_source: bool = False  # the target failed through a fault of the source
    spent: dict[str, Spent] = {}  # by the unit's jobs when they stopped, by instance

    @property
    def ident(self) -> str:
        return f"{self.move}:{self.member}"


class Request(Record, frozen=True):
    """An operator's `move`. Its id becomes the move's."""

    TABLE = "l/request"
    instance: str
    id: str
    target: str

    @property
    def ident(self) -> str:
        return self.instance


class Ticket(Record, frozen=True):
    """Lets a client call members for as long as its lease lasts. Writing one takes the store's credentials."""

    TABLE = "d/ticket"
    LEASED = True
    secret_digest: str
    by: str | None = None  # with roles, the person. A user can write only tickets that name them

    @property
    def ident(self) -> str:
        return f"{self.by}@{self.secret_digest}" if self.by else self.secret_digest
