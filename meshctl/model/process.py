"""What the agent asks the keeper to run, and what the keeper says of it."""

from typing import Literal

from meshctl.model.frozen import Frozen
from meshctl.model.spec import OnOwner, Ready, StopScope

ProcessState = Literal["starting", "running", "backoff", "stopping", "stopped", "done", "failed"]
OWNER = "owner"  # a reason to be frozen
CANNOT_RESUME = "cannot resume: "  # begins the `reason` of one that waits with a checkpoint, or for an operator
UNHEALTHY = "unhealthy: "  # begins the `reason` of a run that is ended for it


class Image(Frozen, frozen=True):
    """Until it has been found, only its name is known."""

    name: str  # as the program gives it
    id: str = ""
    digests: tuple[str, ...] = ()  # references by which that very image can be pulled
    user: str = ""
    workdir: str = ""
    volumes: tuple[str, ...] = ()


class Spent(Frozen, frozen=True):
    """By one generation of a job, over all its runs and members."""

    generation: int
    run_s: float = 0.0  # without the time that it was frozen
    cpu_s: float = 0.0
    peak_mem: int = 0


class Launch(Frozen, frozen=True):
    """One instance's command, with every variable already expanded."""

    id: str  # "program:index"
    lineage: str
    epoch: int
    generation: int
    command: tuple[str, ...]
    env: dict[str, str]  # laid over the keeper's small base environment
    cwd: str
    user: str | None = None
    ready: Ready | None = None  # `tcp` is a number here
    ready_timeout: float = 30.0
    stop_signal: str = "SIGTERM"
    stop_timeout: float = 30.0
    job: bool = False
    max_restarts: int = 3
    fence_s: float | None = None  # runs only this long after the last confirmation; None: not fenced
    cpu_limit: float | None = None
    mem_limit: int | None = None
    on_owner: OnOwner = "move"
    cores: tuple[int, ...] = ()  # none: all of the member's
    bound: bool = False  # the cores are booked for it
    gpus: tuple[str, ...] = ()
    round: int = 0  # of its group, for a rank; the keeper never starts one again
    feeds: tuple[str, ...] = ()  # instances that a shutdown stops after it
    needs: tuple[str, ...] = ()  # its program's capabilities
    stop_scope: StopScope = "tree"
    env_file: str | None = None
    unhealthy_after: float | None = None
    state_path: str | None = None  # where it sees its state, if not where the member has it
    state_dir: str | None = None  # then, where the member has it
    image: Image | None = None
    setup_dir: str | None = None
    setup_for: str | None = None  # for a setup: the instance whose log takes its output
    time_limit: float | None = None
    spent: Spent | None = None  # before this launch
    keeps_memory: bool = False
    may_begin_again: bool = False  # without an operator's word, if its memory is lost
    confined: bool = False  # a user's: nothing is done for it with more rights than its account has


class Process(Frozen, frozen=True):
    """One launch's whole process tree, through its restarts."""

    IDENTITY = ("id", "lineage", "epoch", "generation", "round", "started_at")
    id: str
    lineage: str
    epoch: int
    generation: int
    state: ProcessState
    pid: int | None = None
    restarts: int = 0
    exit_code: int | None = None  # of the last exit; negative for a signal
    reason: str | None = None  # why it last exited, or cannot start
    was_ready: bool = False  # has been ready at least once since this launch
    unready: bool = False  # exited, could not start or ran past `ready_timeout` before it was ever ready
    frozen: tuple[str, ...] = ()  # reasons: "fence", "owner"
    fence_s: float | None = None
    started_at: float | None = None  # CLOCK_BOOTTIME of this launch's first exec
    stopped_at: float | None = None  # CLOCK_BOOTTIME when the last of the tree was gone
    on_owner: OnOwner = "move"  # as launched, for an agent that has yet to read the store
    cores: tuple[int, ...] = ()  # none: all of the member's
    gpus: tuple[str, ...] = ()
    round: int = 0
    last_output: str | None = None  # its last line, where `reason` is that of a start that failed
    times_unhealthy: int = 0  # how often a run has been ended for that
    hiding: str = ""  # stands for the paths that it cannot see
    setup_dir: str | None = None
    spent: Spent | None = None  # by a job, as of the end of its last run
    keeps_memory: bool = False  # a stop takes a checkpoint, and a start resumes it
    obstacle: str | None = None  # why the last try at a checkpoint failed
    stuck: bool = False  # it runs on, as a stop has lately failed for that

    @property
    def why(self) -> str | None:
        """The reason as a note gives it."""
        return f'{self.reason}, with the last line "{self.last_output}"' if self.last_output else self.reason

    @property
    def why_it_stays(self) -> str | None:
        return self.obstacle and f"its memory could not be saved, as {self.obstacle}"

    @property
    def over(self) -> bool:
        """Whether no process is left and the keeper will not start one."""
        return self.state in ("stopped", "done", "failed")


class Usage(Frozen, frozen=True):
    cpu_s: float  # never falls; includes children that have ended
    mem: int
    throttled_s: float = 0.0  # held back by its `cpu_limit`, in the present run
