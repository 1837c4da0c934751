"""How a member is set up."""

import socket
from dataclasses import dataclass, field
from pathlib import Path

from meshctl.model.addresses import split_address
from meshctl.model.errors import BadInput
from meshctl.model.names import check_name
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

    def __post_init__(self) -> None:
        check_name("member", self.name)
        if self.listen is not None:
            split_address(self.listen, "--listen")
        if self.metrics is not None:
            split_address(self.metrics, "--metrics")
        if self.advertise is not None:
            split_address(self.advertise, "--advertise", needs_port=False)
        if "name" in self.labels:
            raise BadInput("--label: `name` is built in; set it with --name")
