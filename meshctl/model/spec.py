"""A program as the operator declared it. Durations are seconds; sizes are bytes; CPU is cores."""

from typing import Annotated, Literal, get_args

from meshctl.model import program_fields as checks
from meshctl.model.arrays import MAX_NUMBER
from meshctl.model.errors import BadInput
from meshctl.model.fields import boolean, choice, duration, integer, keyword_or, list_of, name_of, number, record
from meshctl.model.frozen import Frozen
from meshctl.model.keys import DURATION, KEEPER_PREFIX, SIZE, Key, needs_of
from meshctl.model.quantities import parse_size

# A unit moves in one transaction, and etcd allows 128 operations and 128 conditions in one.
MAX_UNIT_PROGRAMS = 32
# Likewise a group is placed and started in one. What is colocated with its ranks counts too.
MAX_GROUP_SIZE = 32
MAX_STANDBYS = 8

Migrate = Literal["state", "stateless", "never", "memory"]
OnOwner = Literal["move", "freeze", "evict", "stay"]
StopScope = Literal["tree", "main"]

STATE_PATH_IN_AN_IMAGE = "/state"  # also of a program that keeps its memory


class Ready(Frozen, frozen=True):
    """Exactly one field is set."""

    tcp: int | str | None = None  # a port, or the name of one of the program's ports
    http: str | None = None
    command: tuple[str, ...] | None = None


def _ready(value: object) -> Ready:
    given = record(value, {"tcp": checks.port_or_name, "http": checks.url, "command": checks.command})
    if len(given) != 1:
        raise BadInput("needs exactly one of tcp, http and command")
    return Ready(**given)


_labels = list_of(checks.label, unique=True)
_unhealthy_after = keyword_or("off", None, duration(least=0.1))
_time_limit = keyword_or("off", None, duration(least=0.1))
_programs = list_of(name_of("program"), unique=True)


class Spec(Frozen, frozen=True):
    """A new key goes last. If an older agent would run or place the program wrongly, its `Key` has `needs`."""

    command: Annotated[tuple[str, ...], Key(checks.command, restarts=True)] = ()
    env: Annotated[dict[str, str], Key(checks.env, restarts=True)] = {}
    user: Annotated[str | None, Key(checks.user, restarts=True)] = None
    cwd: Annotated[str | None, Key(checks.path, restarts=True)] = None
    replicas: Annotated[int | Literal["all"], Key(checks.replicas)] = 1
    priority: Annotated[int, Key(integer(least=-(10**9)))] = 0
    migrate: Annotated[Migrate, Key(choice(*get_args(Migrate)), needs="keeper.memory", needed_by="memory")] = "state"
    rebalance: Annotated[bool, Key(boolean)] = True
    ports: Annotated[dict[str, int | Literal["auto"]], Key(checks.ports, restarts=True)] = {}
    cpu: Annotated[float, Key(number())] = 0.0
    mem: Annotated[int, Key(parse_size, SIZE)] = 0
    cpu_limit: Annotated[float | None, Key(number(least=0.01), restarts=True)] = None
    mem_limit: Annotated[int | None, Key(checks.mem_limit, SIZE, restarts=True)] = None
    bind_cpus: Annotated[bool, Key(boolean)] = False
    gpus: Annotated[int, Key(integer(), restarts=True)] = 0
    gpu_mem: Annotated[int, Key(parse_size, SIZE, restarts=True)] = 0
    watts: Annotated[float | dict[str, float], Key(checks.watts)] = 0.0
    require: Annotated[tuple[str, ...], Key(_labels)] = ()
    forbid: Annotated[tuple[str, ...], Key(_labels)] = ()
    prefer: Annotated[tuple[str, ...], Key(_labels)] = ()
    pin: Annotated[tuple[str, ...], Key(list_of(name_of("member"), unique=True))] = ()
    colocate_with: Annotated[str | None, Key(name_of("program"))] = None
    apart_from: Annotated[tuple[str, ...], Key(_programs)] = ()
    feeds: Annotated[tuple[str, ...], Key(_programs)] = ()
    ready: Annotated[Ready | None, Key(_ready, restarts=True)] = None
    ready_timeout: Annotated[float, Key(duration(least=0.001), DURATION, restarts=True)] = 30.0
    stop_signal: Annotated[str, Key(checks.stop_signal, restarts=True)] = "SIGTERM"
    stop_timeout: Annotated[float, Key(duration(), DURATION, restarts=True)] = 30.0
    can_move: Annotated[tuple[str, ...], Key(checks.hook)] = ()
    before_stop: Annotated[tuple[str, ...], Key(checks.hook)] = ()
    kind: Annotated[Literal["service", "job"], Key(choice("service", "job"), restarts=True)] = "service"
    max_restarts: Annotated[int, Key(integer(), restarts=True)] = 3
    on_loss: Annotated[Literal["wait", "replace"], Key(choice("wait", "replace"))] = "wait"
    exclusive: Annotated[bool, Key(boolean)] = True
    on_owner: Annotated[OnOwner, Key(choice("move", "freeze", "evict", "stay"))] = "move"
    lockstep: Annotated[bool, Key(boolean, restarts=True)] = False
    group_size: Annotated[int, Key(integer(1, MAX_GROUP_SIZE))] = 0
    min_running: Annotated[int | None, Key(integer(), needs="min_running")] = None  # None: all but one
    stop_scope: Annotated[StopScope, Key(choice("tree", "main"), restarts=True, needs="keeper.stop_scope")] = "tree"
    env_file: Annotated[str | None, Key(checks.path, restarts=True, needs="keeper.env_file")] = None
    unhealthy_after: Annotated[
        float | None, Key(_unhealthy_after, DURATION, off=True, restarts=True, needs="keeper.unhealthy_after")
    ] = None
    publish: Annotated[dict[str, int], Key(checks.publish, needs="publish")] = {}
    state_path: Annotated[str | None, Key(checks.state_path, restarts=True, needs="keeper.state_path")] = None
    image: Annotated[str | None, Key(checks.image, restarts=True, needs="keeper.image")] = None
    standbys: Annotated[int, Key(integer(0, MAX_STANDBYS), needs="keeper.standbys")] = 0
    sync_every: Annotated[float, Key(duration(least=0.1), DURATION)] = 10.0
    standby_require: Annotated[tuple[str, ...], Key(_labels)] = ()
    # A folder as the operator writes it. What is stored is the name of its bundle.
    files: Annotated[str | None, Key(checks.folder, restarts=True, needs="files")] = None
    setup: Annotated[tuple[str, ...], Key(checks.hook, restarts=True, needs="keeper.setup")] = ()
    time_limit: Annotated[
        float | None, Key(_time_limit, DURATION, off=True, restarts=True, needs="keeper.time_limit")
    ] = None
    task: Annotated[int | None, Key(integer(0, MAX_NUMBER), restarts=True, needs="array")] = None
    at_once: Annotated[int | None, Key(integer(least=1), needs="array")] = None

    @property
    def standby_is_optional(self) -> bool:
        """The one that a job with files has by default is no cause for a warning where no member can hold it."""
        return self.standbys == 1 and self.kind == "job" and self.files is not None

    @property
    def fails_with_its_setup(self) -> bool:
        """For a service or a group, a setup that has failed is tried again."""
        return self.kind == "job" and not self.lockstep

    @property
    def keeps_memory(self) -> bool:
        return self.migrate == "memory"

    @property
    def moves_state(self) -> bool:
        return self.migrate in ("state", "memory")

    @property
    def fixed_state_path(self) -> str | None:
        return self.state_path or (STATE_PATH_IN_AN_IMAGE if self.image or self.keeps_memory else None)

    @property
    def path_follows_member(self) -> bool:
        """Whether a move shows it its state at the path that the target has for it."""
        return self.migrate == "state" and not self.fixed_state_path

    @property
    def keys_to_honour(self) -> tuple[str, ...]:
        """Those that are set, of the keys that a member may lack the means for. Podman makes its own mounts."""
        has_surroundings = self.image or self.state_path or self.env_file or self.setup or self.migrate == "memory"
        is_watched = self.unhealthy_after or self.time_limit
        if not (has_surroundings or is_watched or self.standbys or self.stop_scope != "tree"):
            return ()  # the usual case, for which each tick asks
        keys = (need.removeprefix(KEEPER_PREFIX) for need in needs_of(self) if need.startswith(KEEPER_PREFIX))
        return tuple(key for key in keys if not (key == "state_path" and self.image))

    @property
    def fenced(self) -> bool:
        """Whether it may be started elsewhere without its holder's word, yet must never run twice."""
        return self.exclusive and self.on_loss == "replace"
