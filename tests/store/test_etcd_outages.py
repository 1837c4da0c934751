"""Members that die, hang, lose their quorum or fill up."""

from contextlib import suppress

import pytest
import trio

from meshctl.model.errors import StoreFull, StoreUnreachable
from meshctl.store.connect import open_store
from meshctl.store.etcd.endpoint import Endpoint
from meshctl.store.interface import Delete
from meshctl.store.settings import StoreSettings
from tests.support.etcd import EtcdCluster, require_etcd
from tests.support.store import Mirror, put


@pytest.fixture(autouse=True)
def _etcd():
    require_etcd()


@pytest.fixture
def three(tmp_path):
    with EtcdCluster(tmp_path, nodes=3) as cluster:
        yield cluster


def follower_first(cluster):
    """A node whose loss causes no election, and settings that try it first."""
    order = sorted(range(cluster.nodes), key=cluster.is_leader)
    return order[0], StoreSettings("etcd://" + ",".join(cluster.endpoints[node] for node in order))


async def eventually(call, *arguments):
    with trio.fail_after(30):
        while True:
            with suppress(StoreUnreachable):
                return await call(*arguments)


@pytest.mark.parametrize("fault", [EtcdCluster.kill, EtcdCluster.pause])
async def test_losing_one_member_of_three_fails_no_call(three, fault):
    node, settings = follower_first(three)
    async with open_store(settings) as store, store.follow("a", "z") as updates:
        mirror = Mirror(updates)
        await mirror.until({})
        lease = await store.grant(60)
        fault(three, node)
        assert await store.refresh(lease)
        await put(store, "a")
        async with open_store(settings) as newcomer:
            await put(newcomer, "b")
        await mirror.until({"a": b"value", "b": b"value"})


async def test_a_write_that_may_have_been_sent_is_not_sent_again(three, monkeypatch):
    node, settings = follower_first(three)
    real_call, sent = Endpoint.call, []

    async def hang_at_the_write(endpoint, method, *arguments):
        if method == "Txn":
            sent.append(endpoint.address)
            three.pause(node)
        return await real_call(endpoint, method, *arguments)

    monkeypatch.setattr(Endpoint, "call", hang_at_the_write)
    async with open_store(settings) as store:
        with pytest.raises(StoreUnreachable, match="may still be made"):
            await put(store, "a")
    assert sent == [three.endpoints[node]]


async def test_losing_the_leader_then_the_quorum_and_regaining_it(three):
    leader, second, survivor = sorted(range(3), key=three.is_leader, reverse=True)
    async with open_store(StoreSettings(three.url)) as store, store.follow("a", "z") as updates:
        mirror = Mirror(updates)
        await mirror.until({})
        three.kill(leader)
        await eventually(put, store, "a")
        await mirror.until({"a": b"value"})
        three.kill(second)
        with pytest.raises(StoreUnreachable, match=f"{three.endpoints[survivor]}: no leader"):
            await store.range("a", "z")
        three.start(second)
        await eventually(put, store, "b")
        await mirror.until({"a": b"value", "b": b"value"})


@pytest.mark.parametrize(
    ("fault", "cause"), [(EtcdCluster.kill, "connection refused"), (EtcdCluster.pause, "no answer")]
)
async def test_every_call_gives_up_on_a_store_that_is_away(own_etcd, monkeypatch, fault, cause):
    monkeypatch.setattr("meshctl.store.etcd.client.DEADLINE_S", 1)

    async def gives_up(call, *arguments):
        with pytest.raises(StoreUnreachable, match=cause):
            await call(*arguments)

    fault(own_etcd)
    with trio.fail_after(20):
        async with open_store(StoreSettings(own_etcd.url)) as store, trio.open_nursery() as nursery:
            nursery.start_soon(gives_up, store.range, "a", "z")
            nursery.start_soon(gives_up, put, store, "a")
            for call in (store.grant, store.refresh, store.revoke, store.compact):
                nursery.start_soon(gives_up, call, 1)


async def test_a_follower_lists_again_after_a_restart_and_after_a_wipe(own_etcd):
    async with open_store(StoreSettings(own_etcd.url)) as store, store.follow("a", "z") as updates:
        mirror = Mirror(updates)
        await put(store, "a")
        await mirror.until({"a": b"value"})
        listings = mirror.listings
        own_etcd.kill()
        own_etcd.start()
        await store.compact((await eventually(store.txn, [], [Delete("a")])).revision)
        await mirror.until({})
        assert mirror.listings > listings
        own_etcd.kill()
        own_etcd.wipe()
        own_etcd.start()
        await eventually(put, store, "b")
        await mirror.until({"b": b"value"})


async def test_a_full_database_says_how_to_mend_it(tmp_path):
    with EtcdCluster(tmp_path, flags=["--quota-backend-bytes=1000000"]) as cluster:
        async with open_store(StoreSettings(cluster.url)) as store:
            await put(store, "a")
            with pytest.raises(StoreFull, match="alarm disarm"):
                await put(store, "b", bytes(1_200_000))
            with pytest.raises(StoreFull):
                await store.grant(5)
            assert len((await store.range("a", "z")).entries) == 1
