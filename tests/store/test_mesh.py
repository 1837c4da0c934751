"""A mesh's records and notes, in each store."""

import secrets

import pytest
import trio

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.leading import Control, Leader
from meshctl.model.notes import NOTES_KEPT, Note
from meshctl.store.connect import open_store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings
from tests.support.seeding import open_mesh


@pytest.fixture
async def mesh(store_url):
    async with open_mesh(store_url, secrets.token_hex(4)) as opened:
        yield opened


async def write_notes(mesh, first, last):
    edit = Edit(Document())
    edit.notes = [Note("placed", f"note {seq}", seq=seq) for seq in range(first, last + 1)]
    assert await mesh.commit(edit)


async def test_a_deposed_leader_writes_nothing_though_its_name_leads_again(mesh):
    term = await mesh.commit(Edit(Document()).put(Leader("a")))
    await mesh.commit(Edit(Document()).drop(Leader.key_of()))
    later = await mesh.commit(Edit(Document()).put(Leader("a")))
    edit = Edit(Document()).put(Control(paused=True))
    assert await mesh.commit(edit, created={Leader.key_of(): term}) is None
    assert await mesh.commit(edit, created={Leader.key_of(): later})


async def test_meshes_that_share_a_store_do_not_see_each_other(mesh):
    other = MeshStore(mesh.store, f"{mesh.mesh}-2")
    await other.commit(Edit(Document()).put(Control(paused=True)))
    await write_notes(other, 1, 1)
    assert not (await mesh.read()).entries and await mesh.notes() == []


async def test_the_notes_are_bounded_and_read_from_any_point(mesh):
    last = NOTES_KEPT + 1000
    for first in range(1, last, 200):
        await write_notes(mesh, first, first + 199)
    assert [note.seq for note in await mesh.notes()] == list(range(1001, last + 1))
    assert [note.seq for note in await mesh.notes(last - 3)] == [last - 2, last - 1, last]
    assert await mesh.last_seq() == last


async def test_a_follower_misses_and_repeats_nothing_over_a_reconnect(own_etcd):
    etcd = own_etcd
    with trio.fail_after(90):
        async with open_store(StoreSettings(etcd.url)) as store, MeshStore(store, "m").follow_notes(1) as notes:
            await write_notes(MeshStore(store, "m"), 1, 3)
            seen = [await anext(notes), await anext(notes)]
            etcd.kill()
            await trio.to_thread.run_sync(etcd.start)
            async with open_store(StoreSettings(etcd.url)) as another:
                for seq in (4, 5):
                    await write_notes(MeshStore(another, "m"), seq, seq)
                    seen.append(await anext(notes))
    assert [note.seq for note in seen] == [2, 3, 4, 5]
