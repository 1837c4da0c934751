"""etcd's own members, which the docs call servers. A new one is a learner, with no vote, until it has caught up."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import NamedTuple

import trio

from meshctl.model.addresses import split_address
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError, StoreUnreachable
from meshctl.model.roles import Servers
from meshctl.store.connect import open_store
from meshctl.store.etcd.client import EtcdClient
from meshctl.store.etcd.managing import MESSAGES
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings

_ANSWERS_WITHIN_S = 2.0
_LOOK_EVERY_S = 0.5


class Server(NamedTuple):
    id: int
    name: str  # empty until it has first run
    peer_url: str
    address: str | None  # for clients
    is_learner: bool


class Cluster:
    """The caller is an admin or a server."""

    def __init__(self, mesh: MeshStore, etcd: EtcdClient) -> None:
        self.mesh, self.etcd = mesh, etcd

    async def servers(self) -> list[Server]:
        await self.mesh.read(Servers)  # the list is the answering server's own, which after this is up to date
        listed = (await self.etcd.call("Cluster/MemberList", MESSAGES["Nothing"]())).members
        return [
            Server(each.id, each.name, each.peer_urls[0], _address_in(each.client_urls), each.is_learner)
            for each in listed
        ]

    async def settle(self) -> list[Server]:
        """Promotes the learners that have caught up, and publishes the list. Returns the learners that are left."""
        for server in await self.servers():
            if server.is_learner and server.name:
                with suppress(MeshError):  # it is not yet in step, or another has promoted it
                    await self.etcd.call("Cluster/MemberPromote", MESSAGES["MemberId"](id=server.id))
        while True:
            doc, servers = await self.mesh.read(Servers), await self.servers()
            listed = Servers(tuple(sorted(each.address for each in servers if each.address and not each.is_learner)))
            if doc.table(Servers).get("") == listed or await self.mesh.commit(Edit(doc).put(listed)):
                return [each for each in servers if each.is_learner]

    async def until_promoted(self, name: str) -> None:
        while True:
            if all(each.name not in ("", name) for each in await self.settle()):
                return
            await trio.sleep(_LOOK_EVERY_S)

    async def add(self, name: str, peer_url: str, earlier_url: str | None) -> dict[str, str]:
        """For a server that has no data. It takes the place of a dead one of its name or address.

        `earlier_url` is the one with which it has tried before. Returns the peer URL of each server, by name.
        """
        await self.settle()
        for old in await self.servers():
            if not old.name and old.peer_url == earlier_url != peer_url:
                await self.remove(old)
            elif old.name and (old.name == name or old.peer_url == peer_url):
                if await _answers(old):
                    raise MeshError(
                        f"the server {old.name} is running at {old.address}; stop it, or choose another name"
                    )
                await self.remove(old)
        servers = await self.servers()
        if other := next((each for each in servers if each.is_learner and each.peer_url != peer_url), None):
            raise MeshError(
                f"servers join one at a time, and the one at {other.peer_url} has yet to catch up: "
                "start its etcd, or `meshctl revoke` it"
            )
        if all(each.peer_url != peer_url for each in servers):
            await self.etcd.call("Cluster/MemberAdd", MESSAGES["MemberAdd"](peer_urls=[peer_url], is_learner=True))
        return {each.name: each.peer_url for each in servers if each.name} | {name: peer_url}

    async def remove(self, server: Server) -> None:
        others = [each for each in await self.servers() if each.id != server.id and not each.is_learner]
        if not server.is_learner and 2 * sum([await _answers(each) for each in others]) <= len(others):
            raise MeshError(f"without {server.name}, too few servers would be running for the store to work")
        try:
            await self.etcd.call("Cluster/MemberRemove", MESSAGES["MemberId"](id=server.id))
        except MeshError:  # it may have been the one that was asked, or the leader
            if any(each.id == server.id for each in await self._servers_after_an_election()):
                raise

    async def _servers_after_an_election(self) -> list[Server]:
        with suppress(StoreUnreachable):
            return await self.servers()
        return await self.servers()


@asynccontextmanager
async def managing(settings: StoreSettings, mesh: str) -> AsyncIterator[Cluster]:
    async with open_store(settings) as store:
        with closing(EtcdClient(settings)) as etcd:
            yield Cluster(MeshStore(store, mesh, settings), etcd)


def _address_in(urls: list[str]) -> str | None:
    return urls[0].removeprefix("https://") if urls else None


async def _answers(server: Server) -> bool:
    host, port = split_address(server.peer_url.removeprefix("https://"), "a server's address")
    with trio.move_on_after(_ANSWERS_WITHIN_S), suppress(OSError):
        await (await trio.open_tcp_stream(host, port or 0)).aclose()
        return True
    return False
