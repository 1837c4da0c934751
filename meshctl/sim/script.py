"""What a scenario file says. Durations are seconds; sizes are bytes; CPU is cores."""

from collections.abc import Callable

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.frozen import Frozen
from meshctl.model.members import Member
from meshctl.model.meshfile import MeshFile


class Circumstances(Frozen, frozen=True):
    """All that events can change about a member."""

    up: bool = True
    foreign_cpu: float = 0.0
    foreign_mem: int = 0
    psi_cpu: float | None = None
    gpu_share: float | None = None
    person: bool | None = None
    free_disk: int = 1 << 50
    silent: bool = False
    fail_moves: bool = False
    fail_starts: bool = False
    stall_moves: bool = False
    postpone_moves: bool = False


class Habits(Frozen, frozen=True):
    """Where a program begins, and what each of its instances really uses."""

    on: tuple[str, ...]
    use_cpu: tuple[float, ...]
    use_mem: tuple[int, ...]
    use_disk: int
    use_step: float | None

    @property
    def steps(self) -> int:
        return max(len(self.use_cpu), len(self.use_mem))

    def use_in(self, step: int) -> tuple[float, int]:
        """A list's last value holds to the end."""
        return self.use_cpu[min(step, len(self.use_cpu) - 1)], self.use_mem[min(step, len(self.use_mem) - 1)]


class MemberEvent(Frozen, frozen=True):
    at: float
    member: str
    changes: dict[str, object]  # to its Circumstances


class Command(Frozen, frozen=True):
    at: float
    line: str
    edits: Callable[[Document, str], list[Edit]]  # from the document and a fresh id
    settings: dict[str, object] = {}  # of the policy


class Takeover(Frozen, frozen=True):
    at: float


Event = MemberEvent | Command | Takeover


class Scenario(Frozen, frozen=True):
    source: str
    duration: float
    move_time: float
    mesh: MeshFile
    members: dict[str, Member]
    habits: dict[str, Habits]
    events: tuple[Event, ...]  # by time, then as written
    round_trips: dict[frozenset[str], float] = {}  # by pair of members
