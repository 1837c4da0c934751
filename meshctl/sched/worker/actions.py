"""What a worker can do. At most one action runs on a subject at a time, and each is safe to repeat."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from meshctl.model.bundles import Supplies
from meshctl.model.copies import Copy
from meshctl.model.edit import Edit
from meshctl.model.members import OwnerRule
from meshctl.model.moves import Move, Outcome
from meshctl.model.process import Image, Launch, Process
from meshctl.model.programs import Instance


class LocalState(NamedTuple):
    """What the member has."""

    member: str
    data_dir: str
    copies: Mapping[str, Mapping[str, Copy]]  # by instance, then slot
    processes: Mapping[str, Process]
    outcomes: Mapping[str, Outcome]  # by move: what this member has found, written or not
    cleared: Container[tuple[str, str]]  # (move, phase) for which the hooks have passed
    spare_port: Callable[[Instance, str], int]  # for the port of this name; rank 0's master port has none
    sensed: str | None = None  # why its own latch holds it busy
    claimed: bool = False  # by its owner
    allows_user: Callable[[str | None], bool] = lambda _: True
    agent: str = ""  # tells this run of the agent from any other
    not_over: Mapping[str, Process] | None = None  # those of `processes`, where they are at hand
    owner_rule: OwnerRule | None = None
    sizes: Mapping[str, Mapping[Copy, int]] = {}  # by instance, of those at rest that have been measured
    sealed_here: Container[str] = ()  # instances whose seal this run of the agent has set
    synced: Mapping[str, Process] = {}  # by instance: the ended process whose writes have been seen to
    keeper_syncs: bool = True  # a job's state, before it records the result
    store_is_behind: bool = False  # it has found so, and the document does not say it yet
    images: Mapping[str, tuple["ObtainImage", Image]] = {}  # by instance: what was last asked for, and found
    hiding: str = ""  # stands for the paths that guests must not see
    standbys: Mapping[str, Copy | None] = {}  # by instance
    supplied: Mapping[Supplies | None, str | None] = {}  # those at hand, each with the directory of its setup
    failed_setups: Mapping[tuple[Supplies | None, str, int], Process] = {}  # for the jobs of a lineage and generation

    @property
    def running(self) -> Mapping[str, Process]:
        """The processes that are not over."""
        if self.not_over is not None:
            return self.not_over
        return {id: process for id, process in self.processes.items() if not process.over}


@dataclass(frozen=True)
class OnInstance:
    id: str

    @property
    def subjects(self) -> tuple[str, ...]:
        return (self.id,)


@dataclass(frozen=True)
class Create(OnInstance):
    """Makes an empty current copy, setting any other aside."""

    lineage: str
    epoch: int
    user: str | None


@dataclass(frozen=True)
class Adopt(OnInstance):
    """Makes the copy in `slot` the current one of a new epoch."""

    slot: str
    lineage: str
    epoch: int


class TakeUpStandby(OnInstance):
    """Makes the standby copy an ordinary one, which can then be adopted."""


class Install(OnInstance):
    """Makes the incoming copy the current one."""


@dataclass(frozen=True)
class Seal(OnInstance):
    move: str


@dataclass(frozen=True)
class Keep(OnInstance):
    """Syncs the copy that a move has left behind, marks it as whole, and forgets its process."""

    move: str


@dataclass(frozen=True)
class Sync(OnInstance):
    process: Process  # that has ended


class Unseal(OnInstance):
    pass


class Supersede(OnInstance):
    pass


@dataclass(frozen=True)
class Discard(OnInstance):
    slot: str


@dataclass(frozen=True)
class ObtainImage(OnInstance):
    """Takes long, and is cancelled as soon as it is no longer called for."""

    image: Image
    needs_state_path: bool  # if the image has volumes


@dataclass(frozen=True)
class Start(OnInstance):
    """First hands the state over, if it belongs to another user, and gives it the bundle's files."""

    launch: Launch
    former_user: str | None = None
    bundle: str | None = None


@dataclass(frozen=True)
class Stop(OnInstance):
    for_good: bool = False  # one that keeps its memory leaves no checkpoint


class Kill(OnInstance):
    pass


class Forget(OnInstance):
    """Drops the keeper's entry for a process that is over."""


@dataclass(frozen=True)
class Thin(OnInstance):
    """Deletes the files that are still as its bundle gave them, and then forgets its process."""

    for_the_next: bool  # they are kept for a task that has yet to start


@dataclass(frozen=True)
class SetFence(OnInstance):
    fence_s: float | None


@dataclass(frozen=True)
class SetCores(OnInstance):
    cores: tuple[int, ...]  # none: all of the member's


@dataclass(frozen=True)
class ForOwner:
    """Has a subject of its own, so that it waits neither for a write to the store nor for a hook."""

    id: str

    @property
    def subjects(self) -> tuple[str, ...]:
        return (f"{self.id} for the owner",)


class Freeze(ForOwner):
    pass


class Thaw(ForOwner):
    pass


class Evict(ForOwner):
    pass


PREPARING = " supplies"


@dataclass(frozen=True)
class Prepare:
    """Takes long, so it has a subject of its own, and is cancelled as soon as it is no longer called for."""

    id: str
    supplies: Supplies
    generation: int

    @property
    def subjects(self) -> tuple[str, ...]:
        return (self.id + PREPARING,)


@dataclass(frozen=True)
class Write:
    """Holds its subjects until the worker's view includes it."""

    subjects: tuple[str, ...]
    edit: Edit


@dataclass(frozen=True)
class OnMove:
    """Takes long, ends in an outcome, and is cancelled as soon as it is no longer called for."""

    move: Move

    @property
    def subjects(self) -> tuple[str, ...]:
        return self.move.instances


class Pull(OnMove):
    """The target's pre-copy in `copying`, or its last pass in `handoff`."""


class RunHooks(OnMove):
    """The source's `can_move` and, in `handoff`, `before_stop`."""


LongAction = OnMove | ObtainImage | Prepare
Action = OnInstance | ForOwner | Write | OnMove | Prepare
