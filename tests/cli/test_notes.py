"""Which notes `notes` shows."""

import json
import time

import pytest
import trio

from meshctl.client import AsyncClient, BadInput, Client
from meshctl.model.notes import Note
from meshctl.sim.reading import read_scenario
from meshctl.sim.simulation import simulate
from tests.support.seeding import open_mesh, seed, write

HOUR = 3600


@pytest.fixture
def stream(store):
    now = time.time()
    seed(
        store,
        notes=[
            Note("placed", "one", "web", "a", seq=1, time=now - 30 * HOUR),
            Note("move_done", "two", "web", "b", "m1", seq=2, time=now - 13 * HOUR, source="a"),
            Note("command", "ana@desk: three", seq=3, time=now - 11 * HOUR, by="ana@desk", programs=("db", "web")),
            Note("busy", "four", None, "b", seq=4, time=now - HOUR),
            Note("placed", "five", "db", "c", seq=5, time=now),
        ],
    )


def shown(cli, options):
    return [json.loads(line) for line in cli.ok("notes", "--json", *options.split()).splitlines()]


@pytest.mark.parametrize(
    ("options", "seqs"),
    [
        ("--kind placed", [1, 5]),
        ("--kind busy --kind command", [3, 4]),
        ("-n 2", [4, 5]),
        ("-n 0", []),
        ("-n 7", [1, 2, 3, 4, 5]),
        ("-n 1 --program web", [3]),
        ("--since 12h", [3, 4, 5]),
        ("--since 3", [4, 5]),
        ("--since 12", []),
        ("--since 1d --kind placed", [5]),
        ("--member a", [1, 2]),
        ("--member b", [2, 4]),
        ("--program db:0", [3, 5]),
    ],
)
def test_filters(cli, stream, options, seqs):
    assert [note["seq"] for note in shown(cli, options)] == seqs


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--kind comand", "did you mean 'command'"),
        ("--kind zzz", "the kinds are leader,"),
        ("--since 1.5", "an age with its unit"),
        ("--since -2h", "negative"),
        ("--since yesterday", "not a duration"),
        ("-n -1", "-n"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(cli, options, cause):
    ran = cli("notes", *options.split())
    assert ran.status == 2 and cause in ran.err


def test_the_client_takes_the_same_filters(store, stream):
    assert [note.seq for note in Client(store).notes(1, kinds="placed")] == [5]
    with pytest.raises(BadInput, match="last must be 0 or more"):
        Client(store).notes(last=-1)


async def test_following_begins_with_the_last_few_and_keeps_the_filter(tmp_path):
    send, seen = trio.open_memory_channel(10)
    with trio.fail_after(60):
        async with open_mesh(f"sqlite://{tmp_path}/store.db") as mesh, trio.open_nursery() as nursery:
            await write(mesh, notes=[Note(kind, "", seq=seq) for seq, kind in enumerate(["busy", "busy", "free"], 1)])
            nursery.start_soon(lambda: AsyncClient(mesh).follow_notes(send.send_nowait, kinds=["busy"], last=1))
            assert (await seen.receive()).seq == 2
            await write(mesh, notes=[Note("free", "", seq=4), Note("busy", "", seq=5), Note("busy", "", seq=6)])
            assert [(await seen.receive()).seq for _ in range(2)] == [5, 6]
            nursery.cancel_scope.cancel()


def test_every_note_of_a_move_names_the_member_that_it_leaves():
    text = """
        members = { a = { cpu = 8, mem = "1GiB" }, b = { cpu = 8, mem = "1GiB" }, c = { cpu = 8, mem = "1GiB" } }
        programs.web = { on = ["a"], rebalance = false }
        events = [
            { at = "0s", member = "c", fail_moves = true },
            { at = "1s", do = "move web b" },
            { at = "2s", do = "takeover" },
            { at = "20s", do = "move web c" },
        ]
    """
    notes = simulate(read_scenario(text.encode(), "moves")).notes
    assert [(note.kind, note.source, note.member) for note in notes if note.source] == [
        *((kind, "a", "b") for kind in ("command", "move_started", "move_resumed", "move_done")),
        *((kind, "b", "c") for kind in ("command", "move_started", "move_failed")),
    ]


def test_what_a_leader_of_the_first_release_leaves_out_is_read_from_the_text(cli, store):
    moved = Note("move_done", "web moved from a to b (0 B sent): why", "web", "b", "m1", seq=2)
    seed(store, notes=[Note("command", "ana@desk: move web:0 b", seq=1), moved])
    assert shown(cli, "--kind command")[0]["by"] == "ana@desk"
    assert shown(cli, "--member a")[0]["from"] == "a"
