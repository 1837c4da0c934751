"""A program as the operator declared it. Durations are seconds; sizes are bytes; CPU is cores."""

from typing import Literal

from meshctl.model.frozen import Frozen

# A unit moves in one transaction, and etcd allows 128 operations and 128 conditions in one.
MAX_UNIT_PROGRAMS = 32
# Likewise a group is placed and started in one. What is colocated with its ranks counts too.
MAX_GROUP_SIZE = 32

OnOwner = Literal["move", "freeze", "evict", "stay"]


class Ready(Frozen, frozen=True):
    """Exactly one field is set."""

    tcp: int | str | None = None  # a port, or the name of one of the program's ports
    http: str | None = None
    command: tuple[str, ...] | None = None


class Spec(Frozen, frozen=True):
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    user: str | None = None
    cwd: str | None = None
    replicas: int | Literal["all"] = 1
    priority: int = 0
    migrate: Literal["state", "stateless", "never"] = "state"
    rebalance: bool = True
    ports: dict[str, int | Literal["auto"]] = {}
    cpu: float = 0.0
    mem: int = 0
    cpu_limit: float | None = None
    mem_limit: int | None = None
    bind_cpus: bool = False
    gpus: int = 0
    gpu_mem: int = 0
    watts: float | dict[str, float] = 0.0
    require: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    colocate_with: str | None = None
    apart_from: tuple[str, ...] = ()
    feeds: tuple[str, ...] = ()
    ready: Ready | None = None
    ready_timeout: float = 30.0
    stop_signal: str = "SIGTERM"
    stop_timeout: float = 30.0
    can_move: tuple[str, ...] = ()
    before_stop: tuple[str, ...] = ()
    kind: Literal["service", "job"] = "service"
    max_restarts: int = 3
    on_loss: Literal["wait", "replace"] = "wait"
    exclusive: bool = True
    on_owner: OnOwner = "move"
    lockstep: bool = False
    group_size: int = 0

    @property
    def fenced(self) -> bool:
        """Whether it may be started elsewhere without its holder's word, yet must never run twice."""
        return self.exclusive and self.on_loss == "replace"
