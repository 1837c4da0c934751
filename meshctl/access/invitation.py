"""An invitation: one file with all that a machine or a person needs to join."""

from pathlib import Path
from typing import Any

import tomli_w

from meshctl.access.certificates import check_pem
from meshctl.access.files import CERT, OF_A_SERVER, OF_EVERYONE
from meshctl.base.files import write_durably
from meshctl.model.errors import BadInput, NewerFormat
from meshctl.model.fields import in_source, integer, name_of, record, text, word
from meshctl.model.frozen import Frozen
from meshctl.model.reader import read_table
from meshctl.model.roles import Login
from meshctl.store.logins import login_of

FORMAT = 1
MAX_BYTES = 64 << 10
_HEADING = """\
# A meshctl invitation for {name}. It is a SECRET: whoever has it is that {role} of the mesh.
# Run `meshctl join` on it, and then delete it. `meshctl revoke {name}` makes it worthless.
"""


class Invitation(Frozen, frozen=True):
    mesh: str
    store: str
    files: dict[str, str]  # PEM, by name
    server: str | None = None  # the host at which it is to run etcd

    @property
    def login(self) -> Login:
        if (login := login_of(self.files[CERT])) is None:
            raise BadInput("its certificate is not one that `meshctl invite` has made")
        return login


def write_invitation(path: Path, invitation: Invitation) -> None:
    login, server = invitation.login, {"server": invitation.server} if invitation.server else {}
    table = {"invitation": FORMAT, "mesh": invitation.mesh, "store": invitation.store, **server}
    heading = _HEADING.format(name=login.name, role="server" if server else login.role)
    content = heading + tomli_w.dumps(table | {"files": invitation.files}, multiline_strings=True)
    write_durably(path, content.encode(), secret=True)


def read_invitation(path: Path) -> Invitation:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    table = read_table(data, str(path)) if len(data) <= MAX_BYTES else {}
    with in_source(str(path)):
        if "invitation" not in table:
            raise BadInput("this is not an invitation; `meshctl invite` writes one")
        if (version := integer()(table.pop("invitation"))) > FORMAT:
            raise NewerFormat(f"{path} has format {version}, and this meshctl reads up to {FORMAT}: upgrade meshctl")
        names = (*OF_EVERYONE, *OF_A_SERVER * ("server" in table))
        checks: dict[str, Any] = {"mesh": name_of("mesh"), "store": word, "server": word}
        checks["files"] = lambda value: _pems(record(value, dict.fromkeys(names, text), required=names))
        invitation = Invitation(**record(table, checks, required=["mesh", "store", "files"]))
        _ = invitation.login
    return invitation


def _pems(files: dict[str, str]) -> dict[str, str]:
    """Mail and editors indent lines, and pad them."""
    pems = {
        name: "".join(f"{line.strip()}\n" for line in pem.splitlines() if line.strip()) for name, pem in files.items()
    }
    for name, pem in pems.items():
        try:
            check_pem(name, pem)
        except (ValueError, TypeError):
            raise BadInput(f"{name} is damaged; copy the invitation again") from None
    return pems
