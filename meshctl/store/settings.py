"""Where the store is and how to log in to it. Settings that exist are valid."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from meshctl.model.addresses import ip_of
from meshctl.model.errors import BadInput
from meshctl.model.roles import Login
from meshctl.store.logins import known_servers, login_in

_FORMS = "etcd://HOST:PORT[,HOST:PORT], etcds://HOST:PORT[,HOST:PORT] or sqlite:///ABSOLUTE/PATH"
_ENDPOINT = r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]*)):(?P<port>[0-9]{1,5})"


def user_state_dir() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):  # the XDG rule: a relative path counts as unset
        state = os.path.expanduser("~/.local/state")
    return Path(state, "meshctl")


def default_url() -> str:
    return f"sqlite://{user_state_dir() / 'store.db'}"


@dataclass(frozen=True)
class StoreSettings:
    url: str
    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    insecure: bool = False

    def __post_init__(self) -> None:
        if self.scheme == "sqlite":
            _check_sqlite(self)
        elif "@" in self.url:  # first, so that no message repeats a password
            raise BadInput("the store's URL cannot hold a user or password; give them as options of their own")
        elif self.scheme in ("etcd", "etcds"):
            _check_etcd(self)
        else:
            raise BadInput(f"{self.url!r} is not a store; use {_FORMS}")

    @property
    def scheme(self) -> str:
        scheme, separator, _ = self.url.partition("://")
        return scheme if separator else ""

    @property
    def path(self) -> Path:
        """The SQLite file."""
        return Path(self.url.partition("://")[2])

    @property
    def endpoints(self) -> list[str]:
        """etcd's HOST:PORT addresses."""
        listed = self.url.partition("://")[2].removesuffix("/").split(",")
        return list(dict.fromkeys(endpoint.strip() for endpoint in listed))

    @property
    def login(self) -> Login | None:
        """Only a certificate from `init` or `invite` has one."""
        return login_in(self.cert) if self.cert and not self.user else None

    @property
    def known_servers(self) -> list[str]:
        """With roles, the addresses that the store has last given for itself."""
        known = known_servers(self.cert) if self.cert and self.login else []
        return [each for each in known if re.fullmatch(_ENDPOINT, each)]


def _check_sqlite(settings: StoreSettings) -> None:
    if not settings.path.is_absolute() or settings.url.endswith("/") or "\0" in settings.url:
        raise BadInput(f"{settings.url!r} must name a file by its absolute path, as in sqlite:///var/lib/mesh.db")
    if settings.ca or settings.cert or settings.key or settings.user or settings.password:
        raise BadInput(f"certificates and passwords are for etcd, but the store is {settings.url}")


def _check_etcd(settings: StoreSettings) -> None:
    remote = [host for host in map(_host, settings.endpoints) if not _is_loopback(host)]
    if bool(settings.user) != bool(settings.password):
        raise BadInput("the store's user and password go together; one is missing")
    if settings.scheme == "etcds":
        _check_tls(settings)
    elif settings.ca or settings.cert or settings.key:
        raise BadInput("certificates were given, but etcd:// is plaintext; use etcds://")
    elif remote and not settings.insecure:
        raise BadInput(
            f"etcd:// would reach {remote[0]} in plaintext, and whoever can write the store can run commands on "
            "every member; use etcds://, or --insecure on a network that you trust"
        )


def _check_tls(settings: StoreSettings) -> None:
    if bool(settings.cert) != bool(settings.key):
        raise BadInput("the store's client certificate and key go together; one is missing")
    for what, path in (("CA", settings.ca), ("client certificate", settings.cert), ("client key", settings.key)):
        try:
            if path:
                Path(path).open("rb").close()
        except OSError as error:
            raise BadInput(f"cannot read the store's {what} {path}: {error.strerror}") from None


def _host(endpoint: str) -> str:
    match = re.fullmatch(_ENDPOINT, endpoint)
    if not match or not 0 < int(match["port"]) < 65536 or (match["ipv6"] and not ip_of(match["ipv6"])):
        raise BadInput(f"{endpoint!r} is not a store endpoint; use HOST:PORT, as in 10.0.0.1:2379 or [::1]:2379")
    return match["ipv6"] or match["host"]


def _is_loopback(host: str) -> bool:
    address = ip_of(host)
    return address.is_loopback if address else host.lower() == "localhost"
