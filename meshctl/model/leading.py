"""Records about the mesh as a whole."""

from meshctl.model.capabilities import ROLES, TIMED_PAUSE
from meshctl.model.frozen import Frozen
from meshctl.model.keys import needs_of
from meshctl.model.policy import Policy
from meshctl.model.record import Record


class Control(Record, frozen=True):
    TABLE = "d/control"
    policy: Policy = Policy()
    paused: bool = False
    autoreform: bool = False
    pause_for: float | None = None  # None: until someone resumes
    pause_until: float | None = None  # in mesh time, once a leader has seen the pause
    roles: bool = False

    @property
    def needs(self) -> tuple[str, ...]:
        return needs_of(self.policy) + (() if self.pause_for is None else (TIMED_PAUSE,)) + (ROLES,) * self.roles


class Pause(Record, frozen=True):
    """Who paused the mesh, and why."""

    TABLE = "l/pause"
    by: str | None = None
    reason: str | None = None


class PauseTimer(Record, frozen=True):
    """With roles the leader may not write `Control`, so it times a pause here."""

    TABLE = "l/timer"
    control: int  # the revision of the record that began the pause
    until: float | None  # in mesh time; None once it is over


# All that `Document.control` and `pause_of` rest on.
CONTROL_TABLES = (Control, Pause, PauseTimer)


class Leader(Record, frozen=True):
    """Lives as long as the leader's lease. Its create revision fences the leader's writes."""

    TABLE = "d/leader"
    LEASED = True
    name: str
    session: str = ""


class CatchUp(Record, frozen=True):
    """A member opens this when it finds the store behind. The leader closes it once it knows what the disks hold."""

    TABLE = "d/catchup"
    open: bool = False
    noticed_by: str = ""
    floor: int = 0  # every new epoch lies above it
    absent: tuple[str, ...] = ()  # members that were not heard
    in_doubt: tuple[str, ...] = ()  # moves that one of those may have claimed, so that their sources stay sealed


class SchedulerFault(Record, frozen=True):
    """An exception in the scheduler, for as long as it keeps coming."""

    TABLE = "l/fault"
    leader: str
    error: str

    @property
    def text(self) -> str:
        return f"the scheduler on {self.leader} has an internal error, and leaves work undone: {self.error}"


class MeshTime(Record, frozen=True):
    """Rewritten by, and a condition of, each of the leader's writes: a later one shuts out any still in flight."""

    TABLE = "l/clock"
    now: float = 0.0  # mesh time
    note_seq: int = 0
    wall: float = 0.0  # for display only


class MoveBudget(Record, frozen=True):
    TABLE = "l/tally"
    starts: tuple[float, ...] = ()  # of the last minute's moves
    moves: int = 0  # ever started; numbers the next
    epoch_floor: int = 0  # the highest epoch of any instance whose record is gone


class Candidate(Frozen, frozen=True):
    IDENTITY = ("program", "index", "source", "target")
    program: str
    index: int
    source: str
    target: str
    gain: float
    hold_until: float
    dwell_until: float
    waits_for: str
    motive: str = "relief"  # the name of a Motive; for 0.1.0, `hold` alone counted
    backoff_until: float = 0.0


class CandidateList(Record, frozen=True):
    """The most pressing candidates, for `sched status`."""

    TABLE = "l/board"
    candidates: tuple[Candidate, ...] = ()
    total: int = 0
