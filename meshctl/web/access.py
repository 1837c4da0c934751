"""Who is let in: the token, and the names by which the server may be reached."""

import os
import re
import secrets
from pathlib import Path
from typing import NamedTuple

from meshctl.model.addresses import ip_of
from meshctl.model.errors import BadInput

_TOKEN = re.compile(r"[A-Za-z0-9_-]{22,200}")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]{1,5})?", re.ASCII)


class Access(NamedTuple):
    token: str
    names: frozenset[str]  # in lower case
    only_loopback: bool

    def refusal(self, path: str, host: str, origin: str | None) -> str | None:
        """The token leads the path and is in no cookie, as a browser gives those to every port of a host."""
        if not self._knows(host.lower()):
            return "this server does not answer to that host name; `meshctl web --allow-host NAME` adds one"
        if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
            return "this server answers only its own page"
        given = path.removeprefix("/").partition("/")[0]
        if not (given.isascii() and secrets.compare_digest(given, self.token)):
            return "the address lacks this server's token; open the one that `meshctl web` printed"
        return None

    def _knows(self, host: str) -> bool:
        """Another site can point a name of its own at this server, but not a bare address."""
        if not (parts := _HOST.fullmatch(host)):
            return False
        if (name := parts[1] or parts[2]) in self.names:
            return True
        return (address := ip_of(name)) is not None and (address.is_loopback or not self.only_loopback)


def host_name(text: str) -> str:
    if not ((parts := _HOST.fullmatch(text.lower())) and parts[0] == parts[2]):
        raise BadInput(f"--allow-host: {text!r} is not a host's name; give it with no scheme and no port")
    return parts[2]


def new_token() -> str:
    return secrets.token_urlsafe(18)


def token_in(file: Path) -> str:
    """A file that is not there is made, for this user alone."""
    try:
        if not file.exists():
            with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as made:
                made.write(new_token() + "\n")
        with file.open(encoding="utf-8-sig", errors="replace") as kept:
            token = kept.read(1000).strip()
    except OSError as error:
        raise BadInput(f"--token-file: cannot use {file}: {error.strerror}") from None
    if not _TOKEN.fullmatch(token):
        raise BadInput(f"--token-file: {file} must hold 22 to 200 letters, digits, '-' or '_'; delete it to get one")
    return token
