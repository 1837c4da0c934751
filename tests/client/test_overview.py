import math

import pytest
import trio

from meshctl.client.overview import LATEST_NOTES, follow_overview
from meshctl.model.errors import BadInput
from meshctl.model.leading import Candidate, CandidateList, Leader, MeshTime
from meshctl.model.notes import Note
from tests.support.seeding import member, open_mesh, write


class Follower:
    def __init__(self, nursery, mesh):
        send, self._views = trio.open_memory_channel(math.inf)
        nursery.start_soon(follow_overview, mesh, send.send_nowait, 0.02)

    async def until(self, condition):
        with trio.fail_after(60):
            while not condition(view := await self._views.receive()):
                pass
        return view


async def test_it_follows_changes_and_timers_from_one_listing(tmp_path):
    url = f"sqlite://{tmp_path}/store.db"
    async with open_mesh(url) as mesh, open_mesh(url) as writer, trio.open_nursery() as nursery:
        mesh.read = None  # it has no need of this
        follower = Follower(nursery, mesh)
        began = (await follower.until(lambda view: True)).time
        listing = CandidateList((Candidate("web", 0, "a", "b", 0.4, 1000, 0, "hold"),), 1)
        notes = [Note("placed", "", seq=seq) for seq in range(1, 200)]
        await write(writer, *member("a"), Leader("a"), MeshTime(wall=began), listing, notes=notes)
        view = await follower.until(lambda view: view.notes and view.status.members)
        assert [note.seq for note in view.notes] == list(range(200 - LATEST_NOTES, 200))
        left_s = view.sched.candidates[0].hold_left_s
        await follower.until(lambda view: view.sched.candidates[0].hold_left_s < left_s)
        nursery.cancel_scope.cancel()
        with pytest.raises(BadInput):
            await follow_overview(mesh, print, 0)


async def test_it_tells_of_an_outage_and_recovers(own_etcd):
    async with open_mesh(own_etcd.url) as mesh, trio.open_nursery() as nursery:
        await write(mesh, *member("a"))
        follower = Follower(nursery, mesh)
        await follower.until(lambda view: not view.unreachable)
        own_etcd.kill()
        stale = await follower.until(lambda view: view.unreachable)
        assert own_etcd.endpoints[0] in stale.unreachable and "a" in stale.status.members
        await trio.to_thread.run_sync(own_etcd.start)
        await follower.until(lambda view: not view.unreachable)
        await write(mesh, *member("b"))
        await follower.until(lambda view: "b" in view.status.members)
        nursery.cancel_scope.cancel()
