"""A new leader forgets nothing."""

import json
import signal
import subprocess
import sys

from tests.support.mesh import MESHCTL, wait_for


def test_a_successor_ends_the_move_that_a_killed_leader_began(mesh_on_each_store, ledger, counter):
    mesh = mesh_on_each_store
    mesh.start("a")
    mesh.start("b", "c")
    mesh.apply(on="b", count=counter)
    mesh.running("count", on="b")
    ledger.hold_stops()
    mesh.cli("move", "count", "c")
    (move,) = mesh.until(lambda doc: any(move.phase == "handoff" for move in doc.moves.values())).moves
    mesh.signal("a", signal.SIGKILL)
    wait_for(lambda: mesh.notes("move_resumed"))
    ledger.hold_stops(False)
    mesh.running("count", on="c")
    story = [(note.kind, note.move) for note in mesh.notes() if note.move]
    assert story == [("move_started", move), ("move_resumed", move), ("move_done", move)]
    wait_for(lambda: ledger.last().member == "c")
    ledger.assert_counts_by_one()


def test_pause_busy_dwell_the_budget_and_the_notes_outlive_a_leader(mesh, counter, tmp_path):
    mesh.start("a")
    mesh.start("b", "c")
    followed = tmp_path / "followed"
    with open(followed, "w") as out:
        follower = subprocess.Popen([*MESHCTL, "notes", "-f", "--json"], env=mesh.env, stdout=out)
    try:
        mesh.apply(on="b", policy={"hold": 0, "dwell": "1h", "moves_per_min": 1}, count=counter)
        mesh.running("count", on="b")
        mesh.cli("move", "count", "c", "--wait")
        mesh.cli("owner", "busy", "--member", "c")
        wait_for(lambda: mesh.notes("busy"))
        mesh.cli("cordon", "a")
        mesh.cli("sched", "pause")
        assert mesh.signal("a", signal.SIGTERM) == 0
        wait_for(lambda: len(mesh.notes("leader")) == 2)

        status = mesh.status()
        assert status["paused"] and status["members"]["c"]["busy"] and status["members"]["a"]["cordoned"]
        assert json.loads(mesh.cli("sched", "status", "--json"))["budget"]["used"] == 1
        mesh.cli("sched", "set", "min_gain=0.1")
        wait_for(lambda: mesh.notes("dwell"))
        mesh.cli("sched", "set", "dwell=0s")
        wait_for(lambda: any("paused" in note.text for note in mesh.notes("waiting")))
        mesh.cli("sched", "resume")
        mesh.running("count", on="b")

        last = mesh.notes()[-1].seq
        wait_for(lambda: followed.read_text().count("\n") >= last)
    finally:
        follower.kill()
        follower.wait()
    assert [json.loads(line)["seq"] for line in followed.read_text().splitlines()[:last]] == list(range(1, last + 1))
    assert len(mesh.notes("busy")) == 1


def test_a_leader_that_wakes_from_a_pause_is_a_follower(mesh, ledger, counter):
    mesh.start("a")
    mesh.start("b")
    mesh.apply(on="b", count=counter)
    mesh.running("count", on="b")
    mesh.signal("a", signal.SIGSTOP)
    mesh.until(lambda doc: doc.leader and doc.leader.name == "b" and not doc.standings["a"].up)
    mesh.signal("a", signal.SIGCONT)
    mesh.until(lambda doc: doc.is_up("a") and "a" in doc.loads)
    mesh.cli("move", "count", "a", "--wait")
    assert [note.member for note in mesh.notes("leader")] == ["a", "b"]
    assert [note.seq for note in mesh.notes()] == list(range(1, len(mesh.notes()) + 1))
    ledger.assert_counts_by_one()


def test_a_long_pass_does_not_cost_the_leader_its_lease(mesh):
    slow_agent = """if True:
        import sys, time
        from meshctl.cli.main import run
        from meshctl.sched.scheduler import Scheduler

        def slow(self, changes, now, step=Scheduler.step):
            Scheduler.step, until = step, time.monotonic() + 6
            while time.monotonic() < until:
                pass
            return step(self, changes, now)

        Scheduler.step = slow
        sys.exit(run(sys.argv[4:]))"""
    mesh.spawn("a", prefix=[sys.executable, "-c", slow_agent])
    session = mesh.until(lambda doc: doc.leader).leader.session
    wait_for(lambda: mesh.notes("leader"))
    assert mesh.doc().leader.session == session
