"""What every back end promises."""

import random
import uuid
from contextlib import asynccontextmanager

import pytest
import trio

from meshctl.model.errors import MeshError
from meshctl.store.connect import open_store
from meshctl.store.interface import (
    MAX_TXN_BYTES,
    MAX_TXN_OPS,
    CreatedAt,
    Delete,
    Entry,
    Get,
    LeaseGone,
    Put,
    Unchanged,
    Update,
)
from meshctl.store.settings import StoreSettings
from tests.fakes.life import Life
from tests.fakes.link import FakeStore, Link
from tests.fakes.store import StoreServer
from tests.fakes.timeline import WallTimeline
from tests.support.etcd import EtcdCluster, require_etcd
from tests.support.store import Mirror, next_update, put


@pytest.fixture(scope="module")
def etcd_url(tmp_path_factory):
    """Revisions are counted here, and on the shared etcd the lease of some earlier test's agent may run out."""
    require_etcd()
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster.url


@pytest.fixture(params=["sqlite", "etcd", "fake"])
def connect(request, tmp_path):
    """The fake runs in real time here, as some of these tests wait for real."""
    servers = []

    @asynccontextmanager
    async def open_fake():
        async with trio.open_nursery() as nursery:
            time = WallTimeline(nursery)
            servers.append(servers[0] if servers else StoreServer(time))
            yield FakeStore(Link(time, servers[0]), Life(time))
            nursery.cancel_scope.cancel()

    if request.param == "fake":
        return open_fake
    url = request.getfixturevalue("etcd_url") if request.param == "etcd" else f"sqlite://{tmp_path}/store.db"
    return lambda: open_store(StoreSettings(url))


@pytest.fixture
async def store(connect):
    async with connect() as opened:
        yield opened


@pytest.fixture
async def other(connect, store):
    async with connect() as opened:
        yield opened


@pytest.fixture
def p():
    """This test's key prefix."""
    return f"/{uuid.uuid4().hex}/"


def span(prefix):
    return prefix, prefix[:-1] + "0"


def names(result):
    return [entry.key.rpartition("/")[2] for entry in result.entries]


async def test_an_entry_knows_when_it_was_made_and_changed(store, other, p):
    first = await put(store, p + "ключ", b"\0\xff")
    second = await put(store, p + "ключ", b"")
    snapshot = await other.range(*span(p))
    assert snapshot.entries == [Entry(p + "ключ", b"", second, first)]
    assert snapshot.revision >= second > first


async def test_ranges_are_half_open_and_ordered(store, p):
    await store.txn([], [Put(p + name, b"") for name in "cébda"])
    assert names(await store.range(p + "b", p + "d")) == ["b", "c"]
    assert names(await store.range(*span(p), limit=2)) == ["a", "b"]
    assert names(await store.range(*span(p), limit=2, reverse=True)) == ["é", "d"]
    assert names(await store.ranges([(p + "d", p + "e"), (p + "a", p + "c")])) == ["d", "a", "b"]
    assert names(await store.range(p + "b", p + "b")) == names(await store.range(p + "d", p + "a")) == []
    assert (await store.ranges([])).entries == []


async def test_paged_reads_see_one_revision(store, other, p, monkeypatch):
    monkeypatch.setattr("meshctl.store.etcd.backend.PAGE_KEYS", 7)
    keys = [f"{p}{number:02}" for number in range(40)]

    async def rewrite():
        while True:
            await other.txn([], [Put(key, b"") for key in keys])

    await store.txn([], [Put(key, b"") for key in keys])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rewrite)
        for _ in range(5):
            for snapshot, expected in [
                (await store.ranges([(p, p + "2"), (p + "2", p + "9")]), keys),
                (await store.range(*span(p), limit=17), keys[:17]),
                (await store.range(*span(p), reverse=True), keys[::-1]),
            ]:
                assert [entry.key for entry in snapshot.entries] == expected
                assert len({entry.revision for entry in snapshot.entries}) == 1
        nursery.cancel_scope.cancel()


async def test_conditions_guard_the_whole_transaction(store, p):
    key = p + "a"
    created, changed = await put(store, key), await put(store, key)
    for condition in (Unchanged(key, 0), Unchanged(key, created), CreatedAt(key, changed), CreatedAt(p + "x", created)):
        result = await store.txn([Unchanged(key, changed), condition], [Put(p + "b", b""), Get(key)])
        assert (result.ok, result.entries) == (False, [])
    holding = [Unchanged(key, changed), CreatedAt(key, created), Unchanged(p + "b", 0), CreatedAt(p + "b", 0)]
    assert (await store.txn(holding, [Delete(key)])).ok
    assert names(await store.range(*span(p))) == []


async def test_operations_apply_in_order(store, p):
    await store.txn([], [Put(p + name, b"old") for name in ("a", "aa", "b", "c", "d")])
    ops = [Get(p + "d"), Put(p + "d", b"new"), Get(p + "d"), Delete(p + "a"), Delete(p + "b", p + "d"), Get(p + "a")]
    assert [entry.value for entry in (await store.txn([], ops)).entries] == [b"old", b"new"]
    assert names(await store.range(*span(p))) == ["aa", "d"]


async def test_a_transaction_that_changes_nothing_takes_no_revision(store, p):
    revision = await put(store, p + "a")
    assert (await store.txn([], [Get(p + "a")])).revision == revision
    assert (await store.txn([], [Delete(p + "absent")])).revision == revision
    assert (await store.txn([Unchanged(p + "a", 0)], [Put(p + "a", b"")])).revision == revision


async def test_the_largest_transaction_fits(store, p):
    keys = [f"{p}{number:03}" for number in range(MAX_TXN_OPS)]
    value = bytes(MAX_TXN_BYTES // MAX_TXN_OPS - 2 * len(keys[0]))
    assert (await store.txn([Unchanged(key, 0) for key in keys], [Put(key, value) for key in keys])).ok


async def test_replies_may_be_large(store, p):
    for number in range(5):
        await put(store, f"{p}{number}", bytes(1_000_000))
    assert sum(len(entry.value) for entry in (await store.range(*span(p))).entries) == 5_000_000


async def test_bad_transactions_are_refused(store, p):
    for conditions, ops, cause in [
        ([], [Get(p)] * 129, "129 operations"),
        ([Unchanged(p, 0)] * 129, [], "129 conditions"),
        ([], [Put(p, bytes(MAX_TXN_BYTES))], "too large"),
        ([], [Put(p, b""), Put(p, b"")], "twice"),
        ([], [Put(p, b""), Delete(p)], "twice"),
        ([], [Delete(*span(p)), Put(p + "a", b"")], "twice"),
        ([], [Put("", b"")], "empty"),
        ([], [Delete(p, "\0")], "needs an end"),
    ]:
        with pytest.raises(MeshError, match=cause):
            await store.txn(conditions, ops)
    assert names(await store.range(*span(p))) == []


async def test_racing_increments_are_never_lost(store, other, p):
    async def increment(client):
        done = 0
        while done < 10:
            (entry,) = (await client.txn([], [Get(p)])).entries
            done += (await client.txn([Unchanged(p, entry.revision)], [Put(p, entry.value + b"+")])).ok

    await put(store, p, b"")
    async with trio.open_nursery() as nursery:
        for client in (store, other, store, other):
            nursery.start_soon(increment, client)
    assert (await store.txn([], [Get(p)])).entries[0].value == b"+" * 40


async def test_a_revoked_lease_takes_its_keys_and_stays_dead(store, p):
    lease = await store.grant(60)
    await store.txn([], [Put(p + name, b"", lease) for name in ("leased", "released")])
    await put(store, p + "released")
    assert await store.refresh(lease)
    await store.revoke(lease)
    await store.revoke(lease)
    assert not await store.refresh(lease)
    with pytest.raises(LeaseGone):
        await store.txn([], [Put(p + "plain", b""), Put(p + "leased", b"", lease)])
    assert names(await store.range(*span(p))) == ["released"]


async def test_only_a_refreshed_lease_outlasts_its_time(store, p):
    kept, dropped = await store.grant(2), await store.grant(2)
    await store.txn([], [Put(p + "kept", b"", kept), Put(p + "dropped", b"", dropped)])
    with trio.fail_after(30):
        while "dropped" in names(await store.range(*span(p))):
            assert await store.refresh(kept)
            await trio.sleep(0.1)
    assert names(await store.range(*span(p))) == ["kept"]
    assert not await store.refresh(dropped)
    await store.revoke(kept)  # or its end would take a revision in a later test


async def test_expiry_reaches_a_follower_though_nobody_writes(store, other, p):
    async with store.follow(*span(p)) as updates:
        mirror = Mirror(updates)
        await mirror.until({})
        await other.txn([], [Put(p + "a", b"", await other.grant(1))])
        while len(mirror.changes) < 2:
            await mirror.step()
    assert [change.value for change in mirror.changes] == [b"", None]


async def test_compaction_keeps_the_present(store, p):
    await put(store, p + "a")
    revision = await put(store, p + "b")
    for target in (revision, revision, revision - 1):
        await store.compact(target)
    assert names(await store.range(*span(p))) == ["a", "b"]
    with pytest.raises(MeshError, match="future revision"):
        await store.compact(revision + 1000)


async def test_follow_lists_and_then_tells_changes_in_its_range(store, other, p):
    first = await put(store, p + "a", b"1")
    async with store.follow(p + "a", p + "c") as updates:
        assert await next_update(updates) == Update(first, [Entry(p + "a", b"1", first, first)], True)
        await put(other, p + "c")
        second = (await other.txn([], [Put(p + "b", b""), Delete(p + "a")])).revision
        changes = [Entry(p + "b", b"", second, second), Entry(p + "a", None, second, 0)]
        assert await next_update(updates) == Update(second, changes, False)


async def test_cancelled_waits_lose_nothing_and_revisions_stay_whole(store, other, p):
    chance = random.Random(1)

    async def write():
        for number in range(60):
            await other.txn([], [Put(p + name, b"%d" % number) for name in "abc"])

    async with store.follow(*span(p)) as updates, trio.open_nursery() as nursery:
        await next_update(updates)
        nursery.start_soon(write)
        values = []
        with trio.fail_after(30):
            while len(values) < 180:
                with trio.move_on_after(chance.choice([0, 0.0002, 0.002])):
                    values += [entry.value for entry in (await anext(updates)).entries]
                assert len(values) % 3 == 0
    assert values == [b"%d" % number for number in range(60) for _ in "abc"]


async def test_a_reader_that_falls_far_behind_gets_a_new_listing(store, p, monkeypatch):
    monkeypatch.setattr("meshctl.store.feed.MAX_BACKLOG_BYTES", 1000)
    async with store.follow(*span(p)) as updates:
        mirror = Mirror(updates)
        await mirror.step()
        with trio.fail_after(30):
            while mirror.listings < 2:
                for number in range(10):
                    await put(store, p + "a", bytes([number]) * 600)
                await trio.sleep(0.2)
                await mirror.until({p + "a": b"\x09" * 600})
        await put(store, p + "a", b"last")
        await mirror.until({p + "a": b"last"})


async def test_an_error_passes_through_follow_as_itself(store, p):
    with pytest.raises(KeyError):
        async with store.follow(*span(p)):
            raise KeyError
    with trio.move_on_after(0.05) as scope:
        async with store.follow(*span(p)):
            await trio.sleep_forever()
    assert scope.cancelled_caught
