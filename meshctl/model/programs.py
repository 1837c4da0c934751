"""Records about programs and their instances."""

from typing import Literal, Self

from msgspec.structs import replace

from meshctl.model.arrays import array_of
from meshctl.model.bundles import Supplies
from meshctl.model.capabilities import CONFINE, RECALL
from meshctl.model.copies import Copy, Instant
from meshctl.model.frozen import Frozen
from meshctl.model.hardware import Allocation
from meshctl.model.keys import needs_of
from meshctl.model.members import Use
from meshctl.model.process import Image, Process, Spent
from meshctl.model.ranks import Call, Ending, Part
from meshctl.model.record import NamedRecord, Record
from meshctl.model.spec import Spec


def instance_id(program: str, index: int) -> str:
    return f"{program}:{index}"


def program_of(id: str) -> str:
    return id.rpartition(":")[0]


class Bounds(Frozen, frozen=True):
    """The keys that say which members may have a program's state."""

    pin: tuple[str, ...] = ()
    require: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: Spec) -> Self:
        return cls(spec.pin, spec.require)


class Program(NamedRecord, frozen=True):
    TABLE = "d/program"
    lineage: str  # tells this program's state from that of an earlier one of the same name
    spec: Spec
    generation: int = 1  # rises with each change that needs a restart
    stopped: bool = False
    removed: bool = False
    former_user: str | None = None  # whom it ran as before `user` last changed; None also for the agent's own
    belongs_to: str | None = None  # a user; `screening.py` sets it from the key, whatever is stored
    former_bounds: tuple[Bounds, ...] = ()  # with roles: its state may still lie on a member within these

    @property
    def needs(self) -> tuple[str, ...]:
        return (*needs_of(self.spec), CONFINE) if self.belongs_to else needs_of(self.spec)

    @property
    def supplies(self) -> Supplies | None:
        spec = self.spec
        return Supplies(spec.files, spec.setup, spec.user, self.belongs_to) if spec.files or spec.setup else None

    @property
    def array(self) -> str | None:
        return None if self.spec.task is None else array_of(self.name)

    def declares(self, index: int) -> bool:
        replicas = self.spec.replicas
        return not self.removed and (replicas == "all" or index < replicas)


class Reservation(Frozen, frozen=True):
    cpu: float = 0.0
    mem: int = 0
    watts: float | dict[str, float] = 0.0
    ports: tuple[int, ...] = ()
    bind_cpus: bool = False
    gpus: int = 0
    gpu_mem: int = 0

    @classmethod
    def of(cls, spec: Spec) -> Self:
        ports = tuple(sorted(p for p in spec.ports.values() if p != "auto")) if spec.ports else ()
        return cls(spec.cpu, spec.mem, spec.watts, ports, spec.bind_cpus, spec.gpus, spec.gpu_mem)

    @property
    def needs_allocation(self) -> bool:
        return self.bind_cpus or self.gpus > 0 or self.gpu_mem > 0


class Origin(Frozen, frozen=True):
    """The copy on the holder that an epoch starts from."""

    lineage: str
    epoch: int
    instant: Instant | None = None  # if it is a standby's

    @classmethod
    def of(cls, copy: Copy) -> Self:
        return cls(copy.lineage, copy.epoch, copy.instant)


class FreshStart(Frozen, frozen=True):
    """The latest epoch that began on other state than the last. A standby that was away may have more than that."""

    epoch: int
    origin: Origin | None = None


class Recall(Frozen, frozen=True):
    """An operator's word that an instance is to stop, and go back to this copy."""

    member: str
    origin: Origin


class Result(Frozen, frozen=True):
    state: Literal["done", "failed"]
    generation: int
    exit_code: int | None = None


class Failure(Frozen, frozen=True):
    """A job's quick failure. It becomes the result only if no other member can try the job."""

    member: str
    epoch: int
    result: Result
    why: str


class Aging(Frozen, frozen=True):
    """Copies up to `epoch` have been spare since mesh time `since`."""

    epoch: int
    since: float


class Instance(Record, frozen=True):
    TABLE = "d/instance"
    program: str
    index: int
    lineage: str

    # Whoever changes the holder sets these. With neither `arrived_by` nor `origin`, the epoch starts empty.
    holder: str | None = None
    epoch: int = 0
    arrived_by: str | None = None
    origin: Origin | None = None

    # The leader sets these.
    reservation: Reservation | None = None  # it may run only while it has one
    generation: int = 0  # a process of an earlier one is restarted
    last_use: Use | None = None  # counts while its holder reports none; at rest, the holder sets its disk
    aging: Aging | None = None
    retired_at: float | None = None
    retired_by: int = 0  # the revision of its program then: under a later one it may have been revived meanwhile
    spare_through: int = 0  # sealed copies up to this epoch may be deleted
    erased_through: int = 0  # all copies up to this epoch may be deleted

    # The holder acknowledges these.
    has_state: bool = False  # from here on, a missing directory is a loss and not a first start
    missing: bool = False
    active: bool = False  # set before a start, cleared after the last exit
    fence_s: float | None = None
    ports: dict[str, int] = {}  # those declared "auto"
    result: Result | None = None
    last_run: Process | None = None  # how it ended, where the result does not say it all

    # Its cores and GPUs on the holder. The leader sets it with the reservation; a claim takes it from the move.
    allocation: Allocation | None = None

    # For a rank of a group. The leader sets the first two, and the result; the holder sets the others.
    call: Call | None = None
    epoch_lead: int = 0  # how far its group's epoch was ahead of its own at the last call
    part: Part | None = None
    master_port: int | None = None  # rank 0's, for the next round

    moves: int = 0  # how often it has gone from one member to another
    recall: Recall | None = None
    image: Image | None = None  # the holder sets it before the first start, and every later holder keeps to it

    # The leader sets the first three.
    standbys: tuple[str, ...] = ()
    former_standbys: tuple[str, ...] = ()  # they keep their copies until the others have theirs
    standby_shortfall: str | None = None  # why it has fewer than it asks for
    synced: tuple[str, ...] = ()  # those that have its last state; the holder adds them while it is not `active`
    fresh_start: FreshStart | None = None

    # The holder of a job sets these.
    spent: Spent | None = None
    failure: Failure | None = None

    @property
    def needs(self) -> tuple[str, ...]:
        return (RECALL,) if self.recall else ()

    @property
    def ident(self) -> str:
        return f"{self.program}:{self.index}"

    @property
    def fencing_token(self) -> int:
        """The epoch that its program is told. It never falls, not even when the program ceases to be a group."""
        return self.epoch + self.epoch_lead

    @property
    def booked(self) -> bool:
        """Whether it has all that it needs to run on its holder."""
        return self.reservation is not None and (self.allocation is not None or not self.reservation.needs_allocation)

    @property
    def in_use(self) -> bool:
        """Whether it may be running, or is booked to."""
        return self.reservation is not None or self.active

    @property
    def allocated(self) -> Allocation | None:
        """One that has lost its reservation keeps its allocation until it has exited."""
        return self.allocation if self.in_use else None

    @property
    def ending(self) -> Ending | None:
        """How a rank's part has ended in the round to which it is called."""
        return self.part.ending if self.call and self.part and self.part.round == self.call.round else None

    def handed_to(self, holder: str | None, epoch: int, *, origin: Origin | None = None) -> Self:
        """With nothing acknowledged by the new holder yet."""
        return replace(
            self,
            holder=holder,
            epoch=epoch,
            epoch_lead=max(self.epoch_lead - max(epoch - self.epoch - 1, 0), 0),  # a leap counts toward it
            moves=self.moves + (None not in (holder, self.holder) and holder != self.holder),
            arrived_by=None,
            origin=origin,
            has_state=False,
            missing=False,
            active=False,
            fence_s=None,
            ports={},
            last_run=None,
            allocation=None,
            call=None,
            master_port=None,
            standbys=tuple(name for name in self.standbys if name != holder),
            former_standbys=tuple(name for name in self.former_standbys if name != holder),
            synced=(),
        )

    def restarted_on(self, holder: str | None, epoch: int, origin: Origin | None = None) -> Self:
        """On other state than its last. What it had finished went with that state, unless a standby has it all."""
        part = None if self.part and self.part.ending == "done" else self.part
        fresh = FreshStart(epoch, origin) if self.standbys or self.former_standbys or self.fresh_start else None
        handed = self.handed_to(holder, epoch, origin=origin)
        has_all = origin and origin.instant and origin.epoch == self.epoch and holder in self.synced
        return replace(
            handed, reservation=None, result=self.result if has_all else None, part=part, recall=None, fresh_start=fresh
        )

    def finished(self, program: Program) -> bool:
        return self.result is not None and self.result.generation == program.generation

    def spent_by(self, program: Program) -> Spent | None:
        return self.spent if self.spent and self.spent.generation == program.generation else None

    def failure_of(self, program: Program) -> Failure | None:
        return self.failure if self.failure and self.failure.result.generation == program.generation else None

    def awaits_retry(self, program: Program) -> bool:
        """Whether it is still on the member where it failed quickly, and so is not to run."""
        failure = self.failure and self.failure_of(program)
        return failure is not None and failure.epoch == self.epoch and not self.finished(program)

    def wanted(self, program: Program) -> bool:
        """Whether the operator wants it running."""
        return program.declares(self.index) and not (program.stopped or self.recall or self.finished(program))


class Erasure(Record, frozen=True):
    """What is left of a purged instance, until the members that were down have deleted their copies."""

    TABLE = "d/erasure"
    instance: str
    lineage: str
    through: int  # the last epoch
    members: tuple[str, ...]

    @property
    def ident(self) -> str:
        return f"{self.instance}:{self.lineage}"


class FailedStarts(Frozen, frozen=True):
    """On one member. They count for as long as neither the member nor the spec has changed."""

    count: int
    joined: int  # the revision of the member's record
    spec: int  # a checksum


class Reason(Frozen, frozen=True):
    kind: str
    cause: str  # without figures that change by the tick: a note is written when this changes
    text: str


class ProgramHistory(NamedRecord, frozen=True):
    """The leader's memory of a program. Times are mesh time."""

    TABLE = "l/track"
    last: str = ""  # what last happened to it
    reason: Reason | None = None  # what it is waiting for
    moved_at: float | None = None
    setbacks: int = 0
    backoff_until: float | None = None
    failed_on: dict[str, float] = {}
    failed_starts: dict[str, FailedStarts] = {}  # by member
    first_revision: int = 0  # no member had any of its state before this revision
