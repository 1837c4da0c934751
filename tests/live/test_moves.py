"""Moves between real agents, judged by a ledger outside the mesh."""

import json
import os
import signal
import sys

import pytest

from meshctl.model.members import Use
from tests.support.ledger import Ledger
from tests.support.mesh import wait_for


def test_a_counter_counts_on_by_one_through_every_move(mesh_on_each_store, ledger, counter):
    mesh = mesh_on_each_store
    mesh.start("a", "b", "c")
    mesh.apply(on="b", count=counter)
    mesh.running("count", on="b")
    for target in "cabab":
        mesh.cli("move", "count", target, "--wait")
        assert ledger.last().member == target
    assert ledger.route() == list("bcabab")
    ledger.assert_counts_by_one()
    (instance,) = mesh.status()["programs"]["count"]["instances"]
    assert (instance["member"], instance["epoch"], instance["pid"]) == ("b", 6, ledger.last().pid)
    assert (instance["moves"], instance["restarts"]) == (5, 0)
    assert instance["state_dir"] == str(mesh.state_dir("b", "count"))
    done = mesh.notes("move_done")
    assert len(done) == 5 and all(note.gap_s > 0 and note.sent_bytes > 0 for note in done)


@pytest.mark.parametrize("kind", ["sqlite", "mmap"])
def test_state_that_is_hard_to_copy_arrives_whole(mesh, ledger, kind):
    mesh.start("a", "b")
    mesh.apply(on="b", count=ledger.durable_spec(kind))
    mesh.running("count")
    for target in "aba":
        mesh.cli("move", "count", target, "--wait")
        wait_for(lambda target=target: ledger.last().member == target)
    ledger.assert_counts_by_one()


def test_a_move_back_sends_only_what_changed(mesh, counter):
    mesh.start("a", "b")
    mesh.apply(on="b", count=counter)
    mesh.running("count", on="b")
    blob = os.urandom(8 << 20)
    (mesh.state_dir("b", "count") / "blob").write_bytes(blob)
    mesh.cli("move", "count", "a", "--wait")
    mesh.cli("move", "count", "b", "--wait")
    there, back = mesh.notes("move_done")
    assert there.sent_bytes >= len(blob) and back.sent_bytes < 1 << 16
    assert (mesh.state_dir("b", "count") / "blob").read_bytes() == blob


def test_a_large_state_lengthens_the_hold_and_its_copy_keeps_to_the_rate(mesh, counter):
    mesh.start("a", "b")
    mesh.apply(on="b", policy={"copy_rate": "1MiB", "smoothing": 0}, count=counter)
    mesh.running("count")
    (mesh.state_dir("b", "count") / "blob").write_bytes(os.urandom(64 << 20))
    mesh.signal("b", signal.SIGTERM)
    mesh.start("b")  # which measures at once
    mesh.until(lambda doc: doc.loads["b"].use.get("count:0", Use()).disk >= 64 << 20)
    explained = json.loads(mesh.cli("sched", "explain", "count", "--json"))
    assert explained["hold_s"] == 10 + 64 and round(explained["copy_time_s"]) == 64
    assert "a gain must hold for 1m14s" in mesh.cli("sched", "explain", "count")

    mesh.cli("move", "count", "a")
    doc = mesh.until(lambda doc: any(outcome.beats >= 3 for outcome in doc.outcomes.values()))
    (progress,) = doc.outcomes.values()
    assert progress.stage == "working" and 0 < progress.done_bytes < progress.total_bytes


def test_a_program_that_fails_on_the_target_goes_back_with_what_it_wrote_there(mesh, ledger):
    mesh.start("a", "b")
    # Not the default of a second without an exit: on a loaded machine, its first step may take longer.
    ready = {"command": ["test", "!", "-e", f"{ledger.path}.${{MESH_MEMBER}}.refuse"]}
    mesh.apply(on="b", count={"command": ledger.command(), "ready": ready})
    mesh.running("count", on="b")
    wait_for(ledger.steps)
    ledger.refuse_on("a")
    assert "did not become ready on a" in mesh.cli("move", "count", "a", "--wait", status=1)
    assert mesh.running("count", on="b").epoch == 3
    wait_for(lambda: ledger.last().epoch == 3)
    assert ledger.route() == ["b", "a", "b"]
    ledger.assert_counts_by_one()


def test_a_move_that_cannot_work_fails_before_the_program_is_stopped(mesh, ledger, counter, tmp_path):
    mesh.start("a", "b")
    (tmp_path / "python-b").symlink_to(sys.executable)
    command = [f"{tmp_path}/python-${{MESH_MEMBER}}", *ledger.command()[1:]]
    mesh.apply(on="b", count=counter | {"command": command, "before_stop": ["sh", "-c", "echo not now; exit 4"]})
    mesh.running("count", on="b")
    assert "python-a' is not an executable file" in mesh.cli("move", "count", "a", "--wait", status=1)
    (tmp_path / "python-a").symlink_to(sys.executable)
    assert "before_stop of count exited with 4 (not now)" in mesh.cli("move", "count", "a", "--wait", status=1)
    assert len({step.pid for step in ledger.steps()}) == 1
    assert mesh.running("count").holder == "b"


def test_can_move_puts_off_an_automatic_move_but_not_a_forced_one(mesh, ledger, counter):
    mesh.start("a", "b")
    mesh.apply(on="b", count=counter | {"can_move": ["false"]})
    mesh.running("count", on="b")
    mesh.cli("owner", "busy", "--member", "b")
    mesh.cli("sched", "set", "min_gain=0.1", "hold=0s")
    (failed,) = wait_for(lambda: mesh.notes("move_failed"))
    assert "put off: can_move of count exited with 1" in failed.text
    assert len({step.pid for step in ledger.steps()}) == 1
    mesh.cli("move", "count", "a", "--wait")


def test_a_unit_stops_in_feeds_order_and_starts_in_reverse(mesh, tmp_path):
    events = tmp_path / "events"
    script = f"""
        trap 'sleep $1; echo stop $MESH_PROGRAM >> {events}; rm ready; exit' TERM
        sleep $2; echo start $MESH_PROGRAM $MESH_MEMBER >> {events}; touch ready
        while :; do sleep 1 & wait; done"""

    def program(slow_to_stop, slow_to_start, **keys):
        command = ["sh", "-c", script, "sh", str(slow_to_stop), str(slow_to_start)]
        return {"command": command, "ready": {"command": ["test", "-e", "ready"]}, **keys}

    mesh.start("a", "b")
    mesh.apply(on="b", db=program(0, 0.3), web=program(0.3, 0, colocate_with="db", feeds=["db"]))
    mesh.running("web", on="b")
    mesh.cli("move", "web", "a", "--wait")
    expected = ["start db b", "start web b", "stop web", "stop db", "start db a", "start web a"]
    assert events.read_text().splitlines() == expected


def test_a_drain_takes_everything_off_and_leaves_a_stopped_program_stopped(mesh, ledger, counter, tmp_path):
    idle, fresh = Ledger(tmp_path / "idle"), Ledger(tmp_path / "fresh")
    mesh.start("a", "b")
    mesh.apply(
        on="b",
        policy={"max_in_flight": 3},
        count=counter,
        idle=idle.spec(),
        fresh=fresh.spec() | {"migrate": "stateless"},
    )
    for name in ("count", "idle", "fresh"):
        mesh.running(name)
    mesh.cli("stop", "idle")
    mesh.until(lambda doc: not doc.instances["idle:0"].active)
    mesh.cli("drain", "b", "--wait")
    assert not mesh.doc().held_by("b") and idle.last().member == "b"
    mesh.cli("start", "idle")
    wait_for(lambda: idle.last().member == ledger.last().member == fresh.last().member == "a")
    idle.assert_counts_by_one()
    ledger.assert_counts_by_one()
    assert next(step for step in fresh.steps() if step.epoch == fresh.last().epoch).count == 1


def test_a_target_that_dies_in_the_handoff_leaves_the_program_on_the_source(mesh, ledger, counter):
    mesh.start("a")
    mesh.start("b", "c")
    mesh.apply(on="b", count=counter)
    mesh.running("count", on="b")
    ledger.hold_stops()
    mesh.cli("move", "count", "c")
    mesh.until_process("count:0", lambda process: process.state == "stopping")
    mesh.signal("c", signal.SIGKILL)
    before = ledger.last().pid
    ledger.hold_stops(False)
    wait_for(lambda: ledger.last().pid != before)
    assert "c is down; it stays on b" in mesh.notes("move_failed")[0].text
    assert ledger.route() == ["b"]
    ledger.assert_counts_by_one()
