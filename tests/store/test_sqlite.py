"""What can happen to a file that several processes share."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

from meshctl.model.errors import MeshError, NewerFormat, StoreFull, StoreUnreachable
from meshctl.store.connect import open_store
from meshctl.store.feed import Break
from meshctl.store.interface import Put
from meshctl.store.settings import StoreSettings
from meshctl.store.sqlite.file import Access, SqliteFile
from tests.support.store import Mirror, put

INCREMENT = """
import sys, trio
from meshctl.store.connect import open_store
from meshctl.store.interface import Put, Unchanged
from meshctl.store.settings import StoreSettings

async def main():
    async with open_store(StoreSettings(sys.argv[1])) as store:
        done = 0
        while done < 30:
            entries = (await store.range("a", "z")).entries
            value, revision = (entries[0].value, entries[0].revision) if entries else (b"", 0)
            done += (await store.txn([Unchanged("n", revision)], [Put("n", value + b"+")])).ok

trio.run(main)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new directory?" / "store.db"


@pytest.fixture
async def store(path):
    async with open_store(StoreSettings(f"sqlite://{path}")) as opened:
        yield opened


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchone()


async def test_the_files_are_private(store, path):
    await put(store, "a")
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == {"store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}


async def test_processes_make_the_file_together_and_lose_no_write(store):
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(trio.run_process, [sys.executable, "-c", INCREMENT, store.name])
    assert (await store.range("a", "z")).entries[0].value == b"+" * 90


async def test_another_process_wakes_a_follower_without_the_poll(store, monkeypatch):
    monkeypatch.setattr("meshctl.store.sqlite.doorbell._SAFETY_POLL_S", 1000)
    async with store.follow("a", "z") as updates:
        mirror = Mirror(updates)
        await mirror.until({})
        await trio.run_process([sys.executable, "-c", INCREMENT, store.name])
        await mirror.until({"n": b"+" * 30})
    assert (mirror.listings, len(mirror.changes)) == (1, 30)


async def test_the_poll_finds_a_write_that_never_rang(store, monkeypatch):
    monkeypatch.setattr("meshctl.store.sqlite.doorbell._SAFETY_POLL_S", 0.05)
    monkeypatch.setattr("meshctl.store.sqlite.file.ring", lambda path: None)
    async with store.follow("a", "z") as updates:
        mirror = Mirror(updates)
        await mirror.step()
        for value in (b"1", b"2"):
            await put(store, "a", value)
            await mirror.until({"a": value})
    assert mirror.listings == 1


async def test_a_reboot_ends_every_lease(store, monkeypatch):
    lease = await store.grant(1000)
    await store.txn([], [Put("leased", b"", lease), Put("plain", b"")])
    monkeypatch.setattr("meshctl.store.sqlite.tables.boot_id", lambda: "another boot")
    assert [entry.key for entry in (await store.range("a", "z")).entries] == ["plain"]
    assert not await store.refresh(lease)


async def test_history_is_bounded_and_a_gap_in_it_is_noticed(store, path):
    for _ in range(12):
        await put(store, "a", bytes(1_000_000))
    assert sql(path, "SELECT count(*) FROM events") == (5,)
    with closing(SqliteFile(path)) as file, pytest.raises(Break):
        file.run(Access.READ, lambda tables: tables.changes((b"a", b"z"), 0))


async def test_a_deleted_file_does_not_live_on_in_its_followers(store, path):
    await put(store, "old")
    async with store.follow("a", "z") as updates:
        mirror = Mirror(updates)
        await mirror.until({"old": b"value"})
        path.unlink()
        # Blocking, so that our connection holds the old journal files all the while.
        subprocess.run([sys.executable, "-c", INCREMENT, store.name], check=True, timeout=60)  # noqa: ASYNC221
        await mirror.until({"n": b"+" * 30})
    assert mirror.listings == 2


async def test_a_locked_file_can_be_read_and_refuses_writes(store, path, monkeypatch):
    await put(store, "a")
    with closing(sqlite3.connect(path, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert len((await store.range("a", "z")).entries) == 1
        monkeypatch.setattr("meshctl.store.sqlite.backend.DEADLINE_S", 0.5)
        with pytest.raises(StoreUnreachable, match="locked"):
            await put(store, "b")


async def test_a_full_file_says_so_and_stays_whole(store):
    await put(store, "a")
    store._file._connection.execute("PRAGMA max_page_count = 20")
    with pytest.raises(StoreFull, match="free some space"):
        await put(store, "a", bytes(1_000_000))
    assert (await store.range("a", "z")).entries[0].value == b"value"


async def test_a_newer_format_is_refused(store, path):
    async with open_store(StoreSettings(store.name)) as maker:
        await put(maker, "a")
    sql(path, "PRAGMA user_version = 2")
    with pytest.raises(NewerFormat, match="upgrade"):
        await store.range("a", "z")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("my only copy of a novel\n" * 100), "not a database"),
        (lambda path: sql(path, "CREATE TABLE photos (name)"), "another program's database"),
    ],
)
async def test_other_files_are_refused_and_left_alone(store, path, make, cause):
    path.parent.mkdir()
    make(path)
    before = path.read_bytes()
    with pytest.raises(MeshError, match=cause):
        await put(store, "a")
    with pytest.raises(MeshError, match=cause):
        async with store.follow("a", "z") as updates:
            await Mirror(updates).step()
    assert path.read_bytes() == before


async def test_a_path_that_cannot_hold_a_file_is_named(store, path):
    path.parent.touch()
    with pytest.raises(MeshError, match=r"cannot use the store .*store\.db"):
        await put(store, "a")
    path.parent.unlink()
    path.mkdir(parents=True)
    with pytest.raises(MeshError, match="not a regular file"):
        await put(store, "a")


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write any file")
async def test_an_unwritable_file_is_named(store, path):
    async with open_store(StoreSettings(store.name)) as maker:
        await put(maker, "a")
    path.chmod(0o400)
    with pytest.raises(MeshError, match="check the permissions"):
        await put(store, "b")
