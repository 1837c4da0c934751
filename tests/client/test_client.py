import json
import secrets

import pytest
import trio

from meshctl.client import AsyncClient, Client, MeshError, StoreUnreachable
from meshctl.model.leading import Control, Leader
from meshctl.model.members import Marks
from meshctl.model.moves import Move, Outcome, Request
from meshctl.model.notes import Note
from meshctl.model.programs import Program, ProgramHistory, Reason
from tests.support.seeding import damage, member, open_mesh, placed, report, write


@pytest.fixture
async def mesh(store_url):
    async with open_mesh(store_url, secrets.token_hex(4)) as opened:
        await write(opened, *member("a"), *member("b"), *placed("web", "a"))
        with trio.fail_after(60):
            yield opened


def programs(count, **keys):
    return json.dumps({"programs": {f"p{number}": {"command": ["true"], **keys} for number in range(count)}})


def before_each_commit(mesh, action):
    commit = mesh.commit

    async def interfering(edit):
        mesh.commit = commit
        await action()
        mesh.commit = interfering
        return await commit(edit)

    mesh.commit = interfering


async def in_turn(mesh, steps, call):
    """Runs `call(progress)`, and one step after each report of progress. Returns the result and the reports."""
    seen, (send, receive) = [], trio.open_memory_channel(100)

    async def act():
        for step in steps:
            await receive.receive()
            await step(await mesh.read())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(act)
        try:
            result = await call(lambda progress: (seen.append(progress), send.send_nowait(None)))
        except MeshError as error:
            result = error
        nursery.cancel_scope.cancel()
    return result, seen


def test_plain_code_has_every_call_that_trio_has(tmp_path):
    assert {name for name in vars(AsyncClient) if name[0] != "_"} == {name for name in vars(Client) if name[0] != "_"}
    client = Client(f"sqlite://{tmp_path}/store.db")
    assert client.apply(programs(1)).programs[0].action == "created"
    assert client.status().programs["p0"].instances[0].state == "pending"


async def test_edits_made_at_once_are_all_kept(mesh):
    settings = {"hold": 1, "dwell": 2, "min_gain": 3, "moves_per_min": 4, "max_in_flight": 5}
    async with trio.open_nursery() as nursery:
        for key, value in settings.items():
            nursery.start_soon(AsyncClient(mesh).set_policy, {key: value})
    policy = (await mesh.read()).policy
    assert {key: getattr(policy, key) for key in settings} == settings


async def test_retries_are_bounded(mesh, monkeypatch):
    monkeypatch.setattr("meshctl.client.editing.MAX_ATTEMPTS", 3)
    before_each_commit(mesh, lambda: write(mesh, Marks("a")))
    with pytest.raises(MeshError, match="each of 3 tries"):
        await AsyncClient(mesh).cordon("a")


async def test_a_write_without_an_answer_may_have_been_applied(mesh):
    async def time_out():
        raise StoreUnreachable("no answer")

    before_each_commit(mesh, time_out)
    with pytest.raises(StoreUnreachable, match="may have been applied"):
        await AsyncClient(mesh).stop("web")


async def test_nothing_is_written_over_or_concluded_from_an_unreadable_record(mesh):
    client = AsyncClient(mesh)
    for key in (Control.key_of(), Program.key_of("p1")):
        await damage(mesh, key)
    before = (await mesh.read()).entries
    for call in (client.pause, client.resume, client.sched_status, lambda: client.apply(programs(2))):
        with pytest.raises(MeshError, match="cannot be read"):
            await call()
    assert (await mesh.read()).entries == before
    assert set((await client.status()).unreadable) == {"d/control/", "d/program/p1"}


@pytest.mark.parametrize(("count", "padding"), [(300, 1), (120, 15_000)])
async def test_a_large_file_is_split_into_transactions_that_fit(mesh, count, padding):
    client, text = AsyncClient(mesh), programs(count, env={"PAD": "x" * padding})
    assert len((await client.apply(text)).programs) == count
    assert len((await client.apply(text)).unchanged) == count


async def test_apply_gives_new_programs_a_new_lineage_and_keeps_the_old(mesh):
    client = AsyncClient(mesh)
    await client.apply(programs(1))
    first = (await mesh.read()).programs["p0"].lineage
    await client.apply(programs(2, cpu=1))
    stored = (await mesh.read()).programs
    assert stored["p0"].lineage == first != stored["p1"].lineage


def leader_steps(mesh, verdict):
    def id_in(doc):
        return next(iter(doc.moves), None) or doc.requests["web:0"].id

    return [
        lambda doc: write(
            mesh, Leader("a"), ProgramHistory("web", reason=Reason("waiting", f"slot/{id_in(doc)}", "no slot"))
        ),
        lambda doc: write(mesh, Move(id_in(doc), ("web",), 0, "a", "b"), drop=[Request.key_of("web:0")]),
        lambda doc: write(mesh, Outcome(id_in(doc), "b", "working", done_bytes=5, total_bytes=9)),
        lambda doc: write(
            mesh,
            drop=[Move.key_of(id_in(doc))],
            notes=[Note("move_done", "another", move="m1", seq=1), Note(verdict, "this one", move=id_in(doc), seq=2)],
        ),
    ]


@pytest.mark.parametrize(("verdict", "kind"), [("move_done", Note), ("move_failed", MeshError)])
async def test_a_move_is_followed_to_its_own_verdict(mesh, verdict, kind):
    result, seen = await in_turn(mesh, leader_steps(mesh, verdict), lambda p: AsyncClient(mesh).move("web", "b", p))
    assert isinstance(result, kind)
    assert "this one" in str(result)
    assert [(each.leader, each.waits_for, each.move and each.move.done_bytes) for each in seen] == [
        (None, None, None),
        ("a", "no slot", None),
        ("a", None, 0),
        ("a", None, 5),
    ]


async def test_a_request_that_another_operator_replaces_has_failed_even_with_no_leader(mesh):
    client = AsyncClient(mesh)
    result, _ = await in_turn(mesh, [lambda _: client.request_move("web", "b")], lambda p: client.move("web", "b", p))
    assert "a later request took its place" in str(result)
    assert len((await mesh.read()).requests) == 1


async def test_a_request_taken_back_says_so(mesh):
    client = AsyncClient(mesh)
    result, _ = await in_turn(mesh, [lambda _: client.request_move("web", "a")], lambda p: client.move("web", "b", p))
    assert "is withdrawn" in str(result)
    assert not (await mesh.read()).requests


async def test_a_drain_that_is_called_off_fails(mesh):
    client = AsyncClient(mesh)
    steps = [lambda _: client.uncordon("a")]
    result, seen = await in_turn(mesh, steps, lambda p: client.drain("a", wait=True, progress=p))
    assert "called off" in str(result)
    assert list(seen[0].left) == ["web:0"]


async def test_ready_means_the_present_command(mesh):
    client = AsyncClient(mesh)
    await write(mesh, report("a", "web"))
    assert (await client.wait("web:0", timeout=0)).instances[0].pid == 412
    await client.apply('programs.web.command = ["false"]')
    with pytest.raises(MeshError, match="not ready after 50ms"):
        await client.wait("web", timeout=0.05)


async def test_a_follower_rides_out_an_outage(own_etcd):
    with trio.fail_after(90):
        async with open_mesh(own_etcd.url) as mesh:
            await write(mesh, *member("a"), *member("b"), *placed("web", "a"))
            first, *rest = leader_steps(mesh, "move_done")

            async def restart_first(doc):
                own_etcd.kill(0)
                await trio.to_thread.run_sync(own_etcd.start, 0)
                await first(doc)

            result, _ = await in_turn(mesh, [restart_first, *rest], lambda p: AsyncClient(mesh).move("web", "b", p))
    assert result.text == "this one"


@pytest.mark.parametrize("answered", [False, True])
async def test_an_interrupted_apply_is_safe_to_repeat(mesh, monkeypatch, answered):
    """It ends just before or just after its second transaction, and no code of its own runs after that."""
    client, commit, names = AsyncClient(mesh), mesh.commit, [f"p{n:03}" for n in range(300)]

    async def dying(edit):
        batches.append(edit)
        if len(batches) == 2:
            if answered:
                await commit(edit)
            scope.cancel()
            await trio.sleep_forever()
        return await commit(edit)

    await write(mesh, drop=[Program.key_of("web")])
    monkeypatch.setattr(mesh, "commit", dying)
    for generation in (1, 2):
        file, batches = json.dumps({"programs": {name: {"command": [f"v{generation}"]} for name in names}}), []
        with trio.CancelScope() as scope:
            await client.apply(file)
        written = {name: each for name, each in (await mesh.read()).programs.items() if each.generation == generation}
        assert 0 < len(written) < len(names)
        assert set((await client.apply(file)).unchanged) == written.keys()
        programs = (await mesh.read()).programs
        assert list(programs) == names and programs.items() >= written.items()
        assert {(each.spec.command, each.generation) for each in programs.values()} == {
            ((f"v{generation}",), generation)
        }
