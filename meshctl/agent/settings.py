"""How a member is set up."""

import socket
from dataclasses import dataclass, field
from pathlib import Path

from meshctl.model.members import OwnerRule
from meshctl.store.settings import user_state_dir


def default_name() -> str:
    return socket.gethostname().partition(".")[0]


def default_data_dir(mesh: str, name: str) -> Path:
    return user_state_dir() / mesh / name


@dataclass(frozen=True)
class AgentSettings:
    name: str
    data_dir: Path
    listen: str | None = None  # None: any port on the address by which this machine reaches the store
    advertise: str | None = None  # HOST or HOST:PORT
    labels: dict[str, str] = field(default_factory=dict)
    cpus: tuple[int, ...] | None = None
    mem: int | None = None
    watts: float | None = None
    owned: bool = False
    owner_probe: tuple[str, ...] = ()
    allowed_users: tuple[str, ...] = ()  # none: any
    metrics: str | None = None  # HOST:PORT
    on_owner: OwnerRule | None = None
    hide: tuple[str, ...] = ()
    containers: tuple[str, ...] = ("podman",)
    trust_checkpoints: bool = False
