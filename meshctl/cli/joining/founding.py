"""`init`. What it has decided goes into one file first, so a repeat and the first `invite` can finish the rest."""

from pathlib import Path

import msgspec
import psutil
import trio

from meshctl.access import certificates
from meshctl.access.files import ADMIN, CERT, CONFIG, settings_in
from meshctl.access.invitation import Invitation
from meshctl.base.files import make_directories, write_durably
from meshctl.cli.joining import machine
from meshctl.cli.joining.etcd_server import has_server, never_begin_again, server_in
from meshctl.cli.joining.machine import Choices
from meshctl.cli.joining.waiting import patiently
from meshctl.client.granting import Admin, as_admin, new_grant_token
from meshctl.model.addresses import ip_of, join_address
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.frozen import Frozen
from meshctl.model.roles import Authority, Grant
from meshctl.store.logins import login_in
from meshctl.store.settings import StoreSettings

FIRST_ADMIN = "admin"
_PLAN = "unfinished.json"
_BRIDGES = ("docker", "podman", "virbr", "br-", "lxc", "lxd", "cni")


class _Plan(Frozen, frozen=True):
    authority: Authority
    grants: tuple[Grant, Grant]  # of the admin, and of the first server
    invitations: tuple[Invitation, Invitation]
    ports: tuple[int, int]


def init(choices: Choices, mesh: str, first: Grant, snapshot: Path | None) -> StoreSettings:
    """`first` is this machine. Returns the admin's settings."""
    directory, admin_dir = choices.config_dir, choices.config_dir / ADMIN
    if not (admin_dir / _PLAN).exists() and not _is_finished(directory):
        _write_plan(choices, mesh, first)
    if plan := _read_plan(admin_dir):
        choices = choices._replace(client_port=plan.ports[0], peer_port=plan.ports[1])
        machine.write_person(admin_dir, plan.invitations[0])
        machine.write_member(choices, plan.invitations[1])
        if not has_server(directory):
            server = choices.server_of(plan.invitations[1])
            server.configure({server.name: server.peer_url}, is_first=True)
    server, store = server_in(directory), machine.store_in(admin_dir)
    if snapshot:
        server.restore(snapshot)
    settings = settings_in(admin_dir, store["store"])
    if choices.units:
        server.start()
        trio.run(patiently, _finish_at, settings, store["mesh"])
        machine.start_agent(directory)
    return settings


async def finish(admin: Admin, admin_dir: Path) -> None:
    """Does what needs a running etcd, if that is still to do."""
    if plan := _read_plan(admin_dir):
        await admin.found(plan.authority, zip(plan.grants, (each.files for each in plan.invitations), strict=True))
        never_begin_again(admin_dir.parent)
        (admin_dir / _PLAN).unlink()


def own_address() -> str:
    found = {
        address.address
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if (ip := ip_of(address.address)) and ip.version == 4 and not (ip.is_loopback or ip.is_link_local)
        if not name.startswith(_BRIDGES)
    }
    if len(found) != 1:
        has = f"has the addresses {', '.join(sorted(found))}" if found else "has no IPv4 address"
        raise BadInput(f"this machine {has}; say with --address where the others reach it")
    return found.pop()


async def _finish_at(settings: StoreSettings, mesh: str) -> None:
    async with as_admin(settings, mesh, "init") as admin:
        await finish(admin, Path(settings.cert or "").parent)
        await admin.cluster.settle()


def _is_finished(directory: Path) -> bool:
    is_ours = login_in(directory / ADMIN / CERT) is not None and has_server(directory)
    if (directory / CONFIG).exists() and not is_ours:
        raise MeshError(f"{directory} is set up for another mesh already; move it away, or choose another --dir")
    return is_ours


def _write_plan(choices: Choices, mesh: str, first: Grant) -> None:
    if first.name == FIRST_ADMIN:
        raise BadInput(f"--name: {FIRST_ADMIN} is the name of the first admin; give this machine another")
    authority, admin = certificates.new_authority(), Grant(FIRST_ADMIN, "admin", new_grant_token())
    first = msgspec.structs.replace(first, server=first.server or own_address())
    url = f"etcds://{join_address(first.server or '', choices.client_port)}"
    own = Invitation(mesh, url, certificates.issue(authority, first), first.server)
    choices.server_of(own).check_is_new()
    choices.check_units_are_free(own)
    invitations = Invitation(mesh, url, certificates.issue(authority, admin)), own
    plan = _Plan(authority, (admin, first), invitations, (choices.client_port, choices.peer_port))
    make_directories(choices.config_dir)
    make_directories(choices.config_dir / ADMIN, 0o700)
    write_durably(choices.config_dir / ADMIN / _PLAN, msgspec.json.encode(plan), secret=True)


def _read_plan(admin_dir: Path) -> _Plan | None:
    path = admin_dir / _PLAN
    return msgspec.json.decode(path.read_bytes(), type=_Plan) if path.exists() else None
