"""An admin's commands on who belongs to a mesh with roles. Each is safe to repeat after an interruption."""

import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from meshctl.access import certificates, etcd_users
from meshctl.access.files import CERTS
from meshctl.access.invitation import Invitation
from meshctl.access.servers import Cluster, managing
from meshctl.client.editing import Tables, attempts, change, commit, kept_changing, new_token
from meshctl.model.addresses import host_of
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import Forbidden, MeshError
from meshctl.model.leading import CONTROL_TABLES, Leader
from meshctl.model.members import Member, Release, Site
from meshctl.model.moves import Ticket
from meshctl.model.programs import Program
from meshctl.model.record import starting_with
from meshctl.model.rights import needs_role
from meshctl.model.roles import Authority, Certificates, Grant, Login, Servers
from meshctl.sched.batches import batches
from meshctl.sched.commands import granting
from meshctl.sched.commands.signing import Signature, signed
from meshctl.store.settings import StoreSettings


def new_grant_token() -> str:
    return secrets.token_hex(4)


@asynccontextmanager
async def as_admin(settings: StoreSettings, mesh: str, command: str) -> AsyncIterator["Admin"]:
    if (login := settings.login) is None:
        raise MeshError(
            f"`{command}` is for a mesh with roles, and {settings.url} is not used as one: name its admin's config "
            "with --config, or make such a mesh with `meshctl init`"
        )
    if not login.is_root:  # etcd would refuse it too, but not say why
        raise Forbidden(needs_role(login, f"`{command}`"))
    async with managing(settings, mesh) as cluster:
        yield Admin(cluster, login)


class Admin:
    def __init__(self, cluster: Cluster, login: Login) -> None:
        self.cluster, self._mesh, self._login = cluster, cluster.mesh, login

    async def found(self, authority: Authority, first: Iterable[tuple[Grant, Mapping[str, str]]]) -> None:
        """Gives roles to a new or restored store. `first` are the admin and the first server, with their files."""
        for grant, files in first:
            await self._let_in(grant)
            await change(self._mesh, [Grant, Certificates], partial(_invite_if_new, grant=grant, files=files))
        await etcd_users.enforce(self.cluster.etcd)
        await change(self._mesh, [Authority], lambda doc: Edit(doc).put(authority))
        await self._commit_all([*CONTROL_TABLES, Grant, Program], granting.begin_roles)
        store = self._mesh.store
        await store.compact((await store.txn([], [])).revision)  # its history has each `env` where users can read it
        await self.cluster.settle()

    async def invite(self, asked: Grant, keep: Callable[[Invitation], object]) -> Grant:
        """`keep` gets the invitation before it becomes valid, so that no access exists that nobody has."""
        await self.cluster.settle()
        async for doc in attempts(self._mesh, [Authority, Grant, Certificates, Program]):
            grant = granting.grant_for(doc, asked)
            files = certificates.issue(_authority(doc), replace(grant, server=asked.server))
            url = "etcds://" + ",".join(doc.table(Servers)[""].addresses)
            keep(Invitation(self._mesh.mesh, url, files, asked.server))
            words = f"invite {grant.name}" + (
                " --server" if asked.server else f" --{grant.role}" * (grant.role != "member")
            )
            if await commit(self._mesh, self._signed(granting.invite(doc, grant, _certs_in(files)), words)):
                await self._let_in(grant)  # only now, so that no member sees a user's program before the user
                return grant
        raise kept_changing()

    async def revoke(self, name: str) -> Grant:
        grant = granting.find_grant(await self._mesh.read(Grant), name)
        if name == self._login.name:
            raise MeshError("an admin cannot revoke their own access; another admin can")
        for server in await self.cluster.servers() if grant.server else ():
            host = host_of(server.peer_url.removeprefix("https://"))
            if server.name == name or (not server.name and host == grant.server):
                await self.cluster.remove(server)
        for login in grant.logins:
            await etcd_users.shut_out(self.cluster.etcd, login)
        tables = Grant, Member, Release, Site, Leader
        await change(self._mesh, tables, lambda doc: self._signed(granting.revoke(doc, name), f"revoke {name}"))
        await self._mesh.delete_all(starting_with(Ticket.key_of(f"{name}@")))  # or a new invitation would revive them
        await self.cluster.settle()
        return grant

    async def label(self, name: str, labels: Mapping[str, str]) -> bool:
        words = " ".join(["member label", name, *(f"{key}={value}" for key, value in labels.items())])
        return await change(self._mesh, [Grant], lambda doc: self._signed(granting.label(doc, name, labels), words))

    async def renew(self) -> list[Grant]:
        """Puts new certificates into the store, from which their holders take them. Returns whose they are."""
        grants = [each for each in (await self._mesh.read(Grant)).grants.values() if not each.revoked]
        for grant in grants:
            await self._let_in(grant)  # an upgrade may have added a table
        await self._commit_all([Authority, Grant, Certificates], self._renewals)
        return grants

    def _renewals(self, doc: Document) -> list[Edit]:
        edits, authority = [], _authority(doc)
        for name, issued in doc.table(Certificates).items():
            grant, pems = doc.grants[name], tuple(certificates.renewed(authority, pem) for pem in issued.pems)
            edits.append(Edit(doc).put(replace(grant, renewals=grant.renewals + 1), replace(issued, pems=pems)))
        return [self._signed(edits[0], "renew"), *edits[1:]]

    async def _let_in(self, grant: Grant) -> None:
        for login in grant.logins:
            await etcd_users.let_in(self.cluster.etcd, self._mesh.mesh, login)

    async def _commit_all(self, tables: Tables, decide: Callable[[Document], Sequence[Edit]]) -> None:
        async for doc in attempts(self._mesh, tables):
            for batch in batches(decide(doc), max_keys=32):
                if not await commit(self._mesh, batch):
                    break
            else:
                return
        raise kept_changing()

    def _signed(self, edit: Edit, words: str) -> Edit:
        return signed(edit, Signature(self._login.name, words, new_token()))


def _invite_if_new(doc: Document, grant: Grant, files: Mapping[str, str]) -> Edit:
    return Edit(doc) if grant.name in doc.grants else granting.invite(doc, grant, _certs_in(files))


def _certs_in(files: Mapping[str, str]) -> list[str]:
    return [files[name] for name in CERTS if name in files]


def _authority(doc: Document) -> Authority:
    if (authority := doc.table(Authority).get("")) is None:
        raise MeshError("the store does not have the mesh's CA; repeat `meshctl init` on the first server")
    return authority
