"""`invite`, `revoke`, `renew` and `member label`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import click
import trio

from meshctl.access.certificates import valid_until
from meshctl.access.invitation import Invitation, read_invitation, write_invitation
from meshctl.access.renewal import take_renewed
from meshctl.cli.agent.options import parse_labels
from meshctl.cli.joining.founding import finish
from meshctl.cli.options import WithOwnUser, mesh_name, parsed_by, store_options, store_settings
from meshctl.cli.render.output import say
from meshctl.client.granting import Admin, as_admin, new_grant_token
from meshctl.model.addresses import check_host
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.fields import in_source, word
from meshctl.model.roles import GUEST, Grant, Role, check_invited
from meshctl.store.connect import open_store
from meshctl.store.mesh import MeshStore

T = TypeVar("T")


def _as_admin(command: str, call: Callable[[Admin], Awaitable[T]]) -> T:
    settings, mesh = store_settings(), mesh_name()

    async def connected() -> T:
        async with as_admin(settings, mesh, command) as admin:
            await finish(admin, Path(settings.cert or "").parent)
            return await call(admin)

    return trio.run(connected)


@click.command(cls=WithOwnUser)
@click.argument("name")
@click.option("--user", "is_user", is_flag=True, help="A person who runs programs of their own.")
@click.option("--admin", "is_admin", is_flag=True, help="A person who may do everything.")
@click.option("--server", metavar="ADDRESS", callback=parsed_by(check_host), help="A member that also runs etcd there.")
@click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help="A member's label. May be repeated.")
@click.option("--account", metavar="NAME", help=f"What a user's programs run as. Default: {GUEST}.")
@click.option("--out", metavar="FILE", required=True, help="Where to write the invitation, which is a secret.")
@store_options()
def invite(
    name: str, is_user: bool, is_admin: bool, server: str | None, labels: Sequence[str], account: str | None, out: str
) -> None:
    """Write an invitation for `join`. It is for a member, unless an option says otherwise.

    A name that has been invited before gets one more, and keeps its access.
    """
    if is_user + is_admin + bool(server) > 1:
        raise BadInput("give only one of --user, --admin and --server")
    role: Role = "user" if is_user else "admin" if is_admin else "member"
    if labels and role != "member":
        raise BadInput("--label is for a member, and not for a person")
    if account is not None and not is_user:
        raise BadInput("--account needs --user")
    with in_source("--account"):
        runs_as = None if account is None else word(account)
    with in_source("--label"):
        given = parse_labels(labels)
    asked = Grant(check_invited(role, name), role, new_grant_token(), account=runs_as, labels=given, server=server)
    _check_out(path := Path(out))
    _as_admin("invite", lambda admin: admin.invite(asked, partial(_keep, path)))
    powers = "can do everything on every member" if is_admin or server else f"is the {role} {name}"
    say(f"wrote {out}. It is a secret: whoever has it {powers}")
    say(f"copy it privately, and run `{'sudo ' * (role == 'member')}meshctl join {path.name}` there")


def _check_out(path: Path) -> None:
    try:
        if path.exists():
            read_invitation(path)
    except MeshError:
        raise BadInput(f"--out: {path} exists, and is not an invitation") from None


def _keep(path: Path, invitation: Invitation) -> None:
    try:
        write_invitation(path, invitation)
    except OSError as error:
        raise BadInput(f"--out: cannot write {path}: {error.strerror}") from None


@click.command()
@click.argument("name")
@store_options()
def revoke(name: str) -> None:
    """End a member's or a person's access, at once.

    Drain a member first, or what it holds is lost with it. A user's programs run on.
    """
    grant = _as_admin("revoke", lambda admin: admin.revoke(name))
    say(f"revoked {name}")
    if grant.role == "member":
        say(f"it counts as down; `meshctl member forget {name}` removes it, and recovers what it holds")


@click.command()
@store_options()
def renew() -> None:
    """Renew certificates, before they expire.

    An admin renews them all. Agents then take theirs by themselves, and each person runs this once to take theirs.
    """
    settings = store_settings()
    if (login := settings.login) is None or login.is_root:
        grants = _as_admin("renew", Admin.renew)
        say(f"renewed the certificates of {len(grants):,} members and people")
    cert, mesh = Path(settings.cert or ""), mesh_name()

    async def take() -> None:
        async with open_store(settings) as store:
            await take_renewed(MeshStore(store, mesh, settings), login.name if login else "", cert)

    trio.run(take)
    say(f"{cert} is valid until {valid_until(cert.read_text('ascii')):%Y-%m-%d}")


def set_labels(name: str, labels: Sequence[str]) -> bool:
    parsed = parse_labels(labels)
    return _as_admin("member label", lambda admin: admin.label(name, parsed))
