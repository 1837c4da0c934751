"""With roles: who a client certificate says that its holder is, and the list of servers that is kept beside it."""

import os
import re
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from meshctl.base.files import write_durably
from meshctl.model.roles import LOGIN, Login, Role

SERVERS_FILE = "servers"


def login_in(cert: str | Path) -> Login | None:
    with suppress(OSError, ValueError):
        return login_of(Path(cert).read_text("ascii"))
    return None


def login_of(pem: str) -> Login | None:
    """The name stands in the certificate as plain text. To parse that would cost every command a large import."""
    first = re.search(r"-----BEGIN CERTIFICATE-----(.*?)-----END", pem, re.DOTALL)
    found = LOGIN.search(b64decode(first[1]).decode(errors="replace")) if first else None
    return Login(cast(Role, found[1]), found[2], found[3]) if found else None


def known_servers(cert: str | Path) -> list[str]:
    with suppress(OSError, ValueError):
        return Path(cert).with_name(SERVERS_FILE).read_text("utf-8").split()
    return []


def remember_servers(cert: str | Path, addresses: Sequence[str]) -> None:
    """Whoever may not write there does without."""
    if known_servers(cert) != list(addresses):
        with suppress(OSError):
            write_durably(Path(cert).with_name(SERVERS_FILE), "".join(f"{each}\n" for each in addresses).encode())


def stamp_of(cert: str | Path) -> list[tuple[int, int]]:
    """Changes when the certificate is renewed, or the list of servers is."""
    stamps = []
    for path in (cert, Path(cert).with_name(SERVERS_FILE)):
        with suppress(OSError):
            stamps.append(((found := os.stat(path)).st_ino, found.st_mtime_ns))
    return stamps
