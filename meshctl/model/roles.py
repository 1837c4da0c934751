"""Records of a mesh with roles. `rights.py` says who may write what."""

import re
from typing import Literal, NamedTuple, get_args

from meshctl.model.errors import BadInput
from meshctl.model.names import check_name, shown
from meshctl.model.record import NamedRecord, Record

# A "server" is the second login of a member that runs etcd. It has the whole store on its disk anyway.
Role = Literal["admin", "user", "member", "server"]
GUEST = "guest"  # the account of users' programs, unless an admin names another
# The name in a certificate has at most 64 bytes.
MAX_INVITED_BYTES = 40
# What a member finds out by itself. Every other label is an admin's to give.
OWN_LABELS = ("arch", "gpu", "gpu_model")

LOGIN = re.compile(rf"meshctl/({'|'.join(get_args(Role))})/([^/\x00-\x20]+)/([0-9a-f]{{8}})")


class Login(NamedTuple):
    """The name in a certificate, which is also that of an etcd user."""

    role: Role
    name: str
    token: str  # new after each `revoke`, so that the old certificates stay worthless

    def __str__(self) -> str:
        return f"meshctl/{self.role}/{self.name}/{self.token}"

    @property
    def is_root(self) -> bool:
        return self.role in ("admin", "server")


class Grant(NamedRecord, frozen=True):
    """An admin's word on a member or a person. It outlives `revoke`, so that a user's programs stay a user's."""

    TABLE = "d/grant"
    role: Role
    token: str
    revoked: bool = False
    renewals: int = 0
    account: str | None = None  # of a user: their programs run as this
    labels: dict[str, str] = {}  # of a member
    former_labels: tuple[str, ...] = ()  # as "label=value": it may still hold state that it got for one
    server: str | None = None  # of a member that runs etcd: its host

    @property
    def logins(self) -> list[Login]:
        roles: list[Role] = [self.role, "server"] if self.server else [self.role]
        return [Login(role, self.name, self.token) for role in roles]


class Servers(Record, frozen=True):
    """Where etcd serves now. Everyone keeps a copy, and so finds servers that joined after them."""

    TABLE = "d/servers"
    addresses: tuple[str, ...] = ()


class Env(NamedRecord, frozen=True):
    """A program's `env`. With roles it is stored apart from the program, which every user can read."""

    TABLE = "c/env"
    values: dict[str, str] = {}


class Certificates(NamedRecord, frozen=True):
    """All that were issued under a grant, as last renewed. They are of use only with their keys."""

    TABLE = "m/certs"
    pems: tuple[str, ...] = ()


class Authority(Record, frozen=True):
    """The two CAs, with their keys. etcd's peers have their own, or any client could talk to one as a server."""

    TABLE = "x/authority"
    ca: str
    ca_key: str
    peer_ca: str
    peer_ca_key: str


def check_invited(role: Role, name: str) -> str:
    check_name(role, name)
    if len(name.encode()) > MAX_INVITED_BYTES:
        raise BadInput(f"the name {shown(name)} is longer than the limit of {MAX_INVITED_BYTES} bytes")
    if role == "user" and "." in name:
        raise BadInput(f"a user's name cannot have a dot, as it begins the names of their programs: {shown(name)}")
    return name


def prefix_of(program: str) -> str:
    """The user whose program it is, if there is a user of that name."""
    prefix, dot, _ = program.partition(".")
    return prefix if dot else ""
