"""`join`. Nothing on the machine changes until the store has accepted the invitation."""

import os
import tempfile
from pathlib import Path

import trio

from meshctl.access.files import ADMIN, CA, CERT, CONFIG, settings_in, write_pems
from meshctl.access.invitation import Invitation
from meshctl.access.servers import managing
from meshctl.agent.disk.data_dir import MEMBER_FILE
from meshctl.cli.joining import machine
from meshctl.cli.joining.etcd_server import EtcdServer, has_server, server_in
from meshctl.cli.joining.machine import Choices
from meshctl.cli.joining.waiting import PATIENCE_S, PAUSE_S, patiently
from meshctl.client import connect
from meshctl.model.errors import BadInput, MeshError
from meshctl.store.logins import login_in
from meshctl.store.settings import StoreSettings

# A machine that has just been lost counts as up until its lease has run out.
_DOWN_WITHIN_S = 15.0


def join(choices: Choices, invitation: Invitation, *, owned: bool) -> Path:
    """Returns the directory that it has set up."""
    login, directory = invitation.login, _directory_for(choices.config_dir, invitation)
    if owned and login.role != "member":
        raise BadInput(f"--owned is for a machine, and this invitation is for the {login.role} {login.name}")
    if owned and os.geteuid() != 0:
        raise MeshError("--owned needs root, to keep the guests apart from the owner; use sudo")
    if login.role == "member":
        choices.check_units_are_free(invitation)
    is_new_server = bool(invitation.server) and not _has_served(choices, invitation)
    if is_new_server:
        choices.server_of(invitation).check_is_new()
    with tempfile.TemporaryDirectory() as trial:
        write_pems(Path(trial), invitation.files)
        settings = settings_in(Path(trial), invitation.store)
        trio.run(_try, settings, invitation, choices.data_dir_of(invitation))
        addresses = dict.fromkeys([*settings.known_servers, *settings.endpoints])
    invitation = Invitation(invitation.mesh, f"etcds://{','.join(addresses)}", invitation.files, invitation.server)
    if login.role != "member":
        machine.write_person(directory, invitation)
        return directory
    if owned:
        machine.make_guest()
    machine.write_member(choices, invitation, owned=owned)
    if invitation.server:
        _serve(choices, invitation, is_new=is_new_server)
    if choices.units:
        machine.start_agent(directory)
    return directory


def _directory_for(directory: Path, invitation: Invitation) -> Path:
    """On a member an admin's files go where `init` puts them."""
    if not (directory / CONFIG).exists():
        return directory
    there, login = login_in(directory / CERT), invitation.login
    is_same_mesh = there is not None and (directory / CA).read_text("ascii") == invitation.files[CA]
    if there and is_same_mesh and (there.role, there.name) == (login.role, login.name):
        return directory
    if there and is_same_mesh and (there.role, login.role) == ("member", "admin"):
        return _directory_for(directory / ADMIN, invitation)
    whose = f"the {there.role} {there.name}" if there and is_same_mesh else "another mesh"
    raise MeshError(f"{directory} is set up for {whose} already; move it away, or choose another --dir")


def _has_served(choices: Choices, invitation: Invitation) -> bool:
    return has_server(choices.config_dir) and choices.server_of(invitation).has_data


async def _try(settings: StoreSettings, invitation: Invitation, data_dir: Path) -> None:
    """A machine that has lost its disk takes its old name again, if the mesh had nothing on that disk."""
    name, deadline = invitation.login.name, trio.current_time() + _DOWN_WITHIN_S
    async with connect(settings, invitation.mesh) as client:
        while (known := (await client.status()).members.get(name)) and not (data_dir / MEMBER_FILE).exists():
            if known.up and trio.current_time() > deadline:
                raise MeshError(f"{name} is running already, at {known.address}; each machine needs its own invitation")
            if not known.up and not await client.forget(name, lambda losses: not losses):
                raise MeshError(
                    f"{name} still holds programs in {known.data_dir}: name that with --data-dir; or, if it is gone "
                    f"for good, have an admin run `meshctl member forget {name}`"
                )
            await trio.sleep(PAUSE_S)


def _serve(choices: Choices, invitation: Invitation, *, is_new: bool) -> None:
    settings = settings_in(choices.config_dir, invitation.store, as_server=True)
    if is_new:
        trio.run(patiently, _add, settings, invitation.mesh, choices.server_of(invitation))
    else:
        trio.run(patiently, _check_is_listed, settings, invitation.mesh, server_in(choices.config_dir))
    if choices.units:
        server_in(choices.config_dir).start()
    trio.run(patiently, _promote, settings, invitation, choices.units)


async def _add(settings: StoreSettings, mesh: str, server: EtcdServer) -> None:
    async with managing(settings, mesh) as cluster:
        earlier_url = server_in(server.config_dir).peer_url if has_server(server.config_dir) else None
        server.configure(await cluster.add(server.name, server.peer_url, earlier_url), is_first=False)


async def _check_is_listed(settings: StoreSettings, mesh: str, server: EtcdServer) -> None:
    async with managing(settings, mesh) as cluster:
        if all(each.peer_url != server.peer_url for each in await cluster.servers()):
            raise MeshError(
                f"{server.data_dir} has the data of a server that was removed: stop meshctl-etcd, move that folder "
                "away, and repeat this command"
            )


async def _promote(settings: StoreSettings, invitation: Invitation, is_started: bool) -> None:
    """If its etcd is yet to be started, its agent sees to that."""
    async with managing(settings, invitation.mesh) as cluster:
        await cluster.settle()
        with trio.move_on_after(PATIENCE_S) as patience:
            if is_started:
                await cluster.until_promoted(invitation.login.name)
    if patience.cancelled_caught:
        raise MeshError(
            "this server has not caught up with the others, which work on without it: read "
            "`journalctl -u meshctl-etcd`, check that they can reach its peer port, and repeat this command"
        )
