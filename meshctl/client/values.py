"""What the client returns. Sizes are bytes, CPU is cores, and durations are seconds."""

from typing import Literal

from msgspec import Struct, field

from meshctl.model.policy import Policy
from meshctl.sched.states import State


class Value(Struct, frozen=True):
    """Every field appears in JSON, even one that is null."""


class Resources(Value, frozen=True):
    cpu: float
    mem: int
    watts: float | None


class Sensors(Value, frozen=True):
    """The load of everything but the mesh. None: unknown."""

    foreign_cpu: float | None = None
    foreign_mem: int | None = None
    psi_cpu: float | None = None
    gpu_share: float | None = None
    person: bool | None = None
    free_disk: int | None = None


class GpuStatus(Value, frozen=True):
    uuid: str
    model: str
    mem: int
    unused_mem: int  # 0 when it is booked whole
    instances: tuple[str, ...]


class MemberStatus(Value, frozen=True):
    up: bool
    cordoned: bool
    draining: bool
    busy: str | None
    capacity: Resources
    unused: Resources
    sensors: Sensors
    address: str
    labels: dict[str, str]
    data_dir: str
    containment: str
    unenforced: tuple[str, ...] = ()  # what it cannot do at that level
    owned: bool = False
    allowed_users: tuple[str, ...] = ()  # none: any
    gpus: tuple[GpuStatus, ...] = ()
    version: str = ""  # of its agent, when it last joined
    keeper_version: str = ""
    on_owner: str | None = None  # the least that any guest does while it is busy
    disk_fault: str | None = None  # "full" or "read-only": its data directory takes no new state
    cannot_lead: str | None = None  # why, and how to mend it
    unpublished: tuple[str, ...] = ()  # why it does not forward a published port, for each such port
    shunned: bool = False  # it gets no job for now, as jobs kept failing there


class Totals(Value, frozen=True):
    """Over the members that are up."""

    capacity: Resources
    unused: Resources


class StandbyStatus(Value, frozen=True):
    member: str
    age_s: float | None  # of its copy; 0 if that is of the last state of a program at rest; None: it has none yet
    behind: str | None = None  # why, if it is


class InstanceStatus(Value, frozen=True):
    index: int
    state: State
    member: str | None = None
    pid: int | None = None
    epoch: int = 0
    state_dir: str | None = None
    ports: dict[str, int] = {}
    restarts: int = 0
    exit_code: int | None = None
    reason: str | None = None
    outdated: bool = False  # it has yet to be restarted for a change
    cpus: dict[str, int] = {}  # bound pieces, by core
    gpus: tuple[str, ...] = ()  # UUIDs
    moves: int = 0  # from one member to another
    standbys: tuple[StandbyStatus, ...] = ()
    standby_shortfall: str | None = None  # why it has fewer than it asks for
    # Of a job that has ended, over all its members.
    run_s: float | None = None  # without the time that it was frozen
    cpu_s: float | None = None
    peak_mem: int | None = None


class GroupStatus(Value, frozen=True):
    """Members are listed by rank."""

    epoch: int
    members: tuple[str, ...]
    proposed: tuple[str, ...] | None
    reforming_on: tuple[str, ...] | None


class ProgramStatus(Value, frozen=True):
    why: str
    waiting: bool  # `why` says what it waits for, and not what last happened
    instances: tuple[InstanceStatus, ...]
    group: GroupStatus | None = None
    published: dict[str, int] = {}  # by the port's name
    array: str | None = None  # of a task
    task: int | None = None
    belongs_to: str | None = None  # a user


class MoveStatus(Value, frozen=True):
    id: str
    programs: tuple[str, ...]
    index: int
    source: str = field(name="from")
    target: str = field(name="to")
    phase: str
    forced: bool
    why: str
    done_bytes: int = 0
    total_bytes: int = 0


class MoveRequest(Value, frozen=True):
    """An operator's move that has not begun."""

    id: str
    instance: str
    target: str = field(name="to")


class UnknownCopy(Value, frozen=True):
    """State on a member's disk that the mesh has no record of."""

    member: str
    instance: str
    epoch: int
    state_dir: str


class PauseStatus(Value, frozen=True):
    by: str | None  # None: the commands of 0.1.0 do not say
    reason: str | None
    left_s: float | None  # None: until someone resumes


class Status(Value, frozen=True):
    store: str
    mesh: str
    leader: str | None
    paused: bool
    members: dict[str, MemberStatus]
    totals: Totals
    programs: dict[str, ProgramStatus]
    moves: tuple[MoveStatus, ...]
    requests: tuple[MoveRequest, ...]
    unknown_copies: tuple[UnknownCopy, ...]
    unreadable: dict[str, str]  # by key
    scheduler_fault: str | None = None
    pause: PauseStatus | None = None


class Budget(Value, frozen=True):
    moves_per_min: int
    used: int
    next_in_s: float | None  # until another move may start; None: never
    in_flight: int
    max_in_flight: int


class CandidateStatus(Value, frozen=True):
    program: str
    index: int
    source: str = field(name="from")
    target: str = field(name="to")
    gain: float
    hold_left_s: float
    dwell_left_s: float
    waits_for: str
    motive: str = ""  # owner, relief, prefer or balance
    wait_s: float | None = None  # until it moves, at the least; None: until an operator acts
    why: str = ""


class SchedStatus(Value, frozen=True):
    leader: str | None
    paused: bool
    policy: Policy
    budget: Budget
    candidates: tuple[CandidateStatus, ...]  # the most pressing
    total_candidates: int
    autoreform: bool
    groups: dict[str, GroupStatus]
    pause: PauseStatus | None = None


class FieldChange(Value, frozen=True):
    """As text for display. The values of `env` are never given."""

    key: str
    old: str | None
    new: str | None


class ProgramChange(Value, frozen=True):
    name: str
    action: Literal["created", "updated"]
    restarts: bool
    fields: tuple[FieldChange, ...]


class Applied(Value, frozen=True):
    policy: tuple[FieldChange, ...]
    programs: tuple[ProgramChange, ...]
    unchanged: tuple[str, ...]
    warnings: tuple[str, ...]


class MoveProgress(Value, frozen=True):
    leader: str | None
    move: MoveStatus | None  # None: it has not begun
    waits_for: str | None


class DrainProgress(Value, frozen=True):
    leader: str | None
    left: dict[str, str]  # by instance: what blocks it
