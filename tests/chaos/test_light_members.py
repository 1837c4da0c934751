"""The soak's light members speak the protocol well enough for a real leader."""

import json

import trio

from meshctl.client.applying import apply
from meshctl.sched.commands import operators
from tests.support.light_members import Crowd
from tests.support.mesh import Mesh
from tests.support.processes import until


async def there_and_back(store):
    crowd = Crowd(store, 2)
    file = {"programs": {"p": {"command": ["light"], "require": ["kind=light"]}}}
    await apply(store, json.dumps(file).encode(), "test", dry_run=False, stopped=False)

    def running_on():
        return [name for name, member in crowd.members.items() if "p:0" in member.processes]

    with trio.fail_after(90):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(crowd.run)
            await until(lambda: running_on() and crowd.members.keys() <= crowd.doc.alive.keys())
            (home,) = running_on()
            (away,) = crowd.members.keys() - {home}
            for target in (away, home):
                assert await store.commit(operators.move(await store.read(), "p", target, f"to-{target}"))
                await until(lambda target=target: running_on() == [target] and not crowd.doc.moves)
            nursery.cancel_scope.cancel()
    return crowd.members[home].processes["p:0"]


def test_a_program_moves_between_light_members_and_back(etcd_url, tmp_path):
    with Mesh(etcd_url, tmp_path) as mesh:
        mesh.start("leader")
        process = mesh.call(there_and_back)
        assert (process.state, process.epoch) == ("running", 3)
        assert [note.kind for note in mesh.notes("move_done", "move_failed")] == ["move_done"] * 2
