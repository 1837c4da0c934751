"""Members whose data directory is full, turns read-only, or loses its power."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from meshctl.agent.stopping import stop_member
from meshctl.runtime.client import has_keeper
from tests.support.disks import Ext4, ext4
from tests.support.mesh import wait_for

FAULTS = pytest.mark.parametrize(("fault", "word"), [(Ext4.fill, "full"), (Ext4.fail, "read-only")], ids=["full", "ro"])
# It writes once and never syncs, and so runs on any disk.
WRITES_ONCE = {
    "command": ["sh", "-c", "[ -e data ] || echo 42 > data; exec sleep 600"],
    "ready": {"command": ["test", "-s", "data"]},
}


@pytest.fixture
def disk(mesh):
    """Of member a."""
    with ext4(mesh.data_dir("a")) as disk:
        mesh.start("b")
        mesh.start("a")
        yield disk
        stop_member(disk.path)


@contextmanager
def state_after_a_power_cut(disk, program):
    with disk.after_a_power_cut() as left:
        yield left / "instances" / program / "0" / "current"


def shows(mesh, program, state):
    return wait_for(lambda: mesh.status()["programs"][program]["instances"][0]["state"] == state)


@FAULTS
def test_a_bad_disk_is_named_and_takes_no_work_and_its_programs_get_away(mesh, disk, fault, word):
    mesh.apply(on="a", p=WRITES_ONCE)
    mesh.running("p")
    blob = mesh.state_dir("a", "p") / "blob"
    blob.write_bytes(data := os.urandom(9 << 20))  # large enough for the copy to have it written back
    fault(disk)
    wait_for(lambda: mesh.status()["members"]["a"]["disk_fault"] == word)
    assert word in mesh.cli("status")
    findings = json.loads(mesh.cli("doctor", "--json", status=1))["findings"]
    assert any(f"{disk.path} is {word}" in each["text"] and each["level"] == "problem" for each in findings)

    mesh.cli("cordon", "b")
    mesh.apply(p=WRITES_ONCE, new=WRITES_ONCE)
    mesh.until(lambda doc: f"a: its disk is {word}" in doc.why("new"))
    mesh.cli("uncordon", "b")
    mesh.running("new", on="b")

    mesh.cli("drain", "a")
    mesh.running("p", on="b")
    assert (mesh.state_dir("b", "p") / "blob").read_bytes() == data
    assert not mesh.notes("move_failed")
    assert stop_member(disk.path) and not has_keeper(disk.path) and mesh.agents["a"].wait(20) == 0


@FAULTS
def test_a_program_that_was_placed_before_the_fault_was_known_is_placed_anew(mesh, disk, fault, word):
    mesh.apply(policy={"lease": "60s"})
    mesh.signal("a", signal.SIGTERM)
    mesh.start("a")  # on the new lease, and not as the leader
    mesh.signal("a", signal.SIGSTOP)
    mesh.apply(on="a", policy={"lease": "60s"}, p=WRITES_ONCE)
    fault(disk)
    mesh.signal("a", signal.SIGCONT)
    mesh.running("p", on="b")
    assert f"p cannot start on a, whose disk is {word}; it is placed anew" in [n.text for n in mesh.notes("unplaced")]


@FAULTS
def test_a_move_off_a_bad_disk_that_is_aborted_starts_the_program_again(mesh, disk, tmp_path, fault, word):
    hold = tmp_path / "stop.hold"
    script = f"trap 'while [ -e {hold} ]; do sleep 0.02; done; exit' TERM; sleep 600 & wait"
    mesh.apply(on="a", p={"command": ["sh", "-c", script]})
    first = mesh.pid("p")
    hold.touch()
    fault(disk)
    mesh.cli("move", "p", "b")
    mesh.until_process("p:0", lambda process: process.state == "stopping")
    mesh.signal("b", signal.SIGKILL)
    hold.unlink()
    mesh.until(lambda doc: not doc.moves)
    mesh.until_process("p:0", lambda process: process.state == "running" and process.pid != first)
    assert mesh.running("p").holder == "a"


def test_an_agent_starts_on_a_read_only_disk_hands_its_program_over_and_is_stopped(mesh, disk):
    mesh.apply(on="a", p=WRITES_ONCE)
    mesh.running("p")
    stop_member(disk.path)
    wait_for(lambda: subprocess.run(["mount", "-o", "remount,ro", disk.path]).returncode == 0)
    mesh.start("a")
    assert mesh.status()["members"]["a"]["disk_fault"] == "read-only"
    pid = wait_for(lambda: (pid := mesh.pid("p")) and psutil.pid_exists(pid) and pid)
    mesh.cli("move", "p", "b", "--wait")
    assert not psutil.pid_exists(pid) and (mesh.state_dir("b", "p") / "data").read_text() == "42\n"

    mesh.signal("a", signal.SIGKILL)
    mesh.start("a")
    assert not mesh.doc().reports["a"].processes
    assert mesh.run("agent", "stop", "--data-dir", disk.path) and mesh.agents["a"].wait(20) == 0
    assert not has_keeper(disk.path)


def test_what_is_called_done_stopped_or_sealed_outlasts_a_power_cut(mesh, disk):
    job = {"command": ["sh", "-c", "mkdir out; echo 42 > out/data"], "kind": "job"}
    evicted = WRITES_ONCE | {"on_owner": "evict", "pin": ["a"]}
    mesh.apply(on="a", job=job, halted=WRITES_ONCE, moved=WRITES_ONCE, evicted=evicted)
    mesh.cli("wait", "job", "--for", "done")
    with state_after_a_power_cut(disk, "job") as left:
        assert (left / "state" / "out" / "data").read_text() == "42\n"

    mesh.running("halted")
    mesh.cli("stop", "halted")
    shows(mesh, "halted", "stopped")
    with state_after_a_power_cut(disk, "halted") as left:
        assert (left / "state" / "data").read_text() == "42\n"

    mesh.running("moved")
    mesh.cli("move", "moved", "b", "--wait")
    mesh.until(lambda doc: any(copy.sealed_for for copy in doc.copies_of("moved:0").get("a", ())))
    with state_after_a_power_cut(disk, "moved") as left:
        assert (left / "sealed").is_symlink() and (left / "state" / "data").read_text() == "42\n"

    def evicted_is_safe():
        with state_after_a_power_cut(disk, "evicted") as left:
            return (data := left / "state" / "late").exists() and data.read_text() == "42\n"

    mesh.running("evicted")
    # What it wrote at its start may be old enough by now for the kernel to have flushed it unasked.
    (mesh.state_dir("a", "evicted") / "late").write_text("42\n")
    assert not evicted_is_safe()
    mesh.cli("owner", "busy", "--member", "a")
    wait_for(evicted_is_safe, every_s=0.3)


def test_state_that_was_put_outlasts_a_power_cut_and_a_bad_disk_refuses_more(mesh, disk, tmp_path):
    mesh.apply(on="a", stopped=True, p=WRITES_ONCE)
    (given := tmp_path / "given" / "below").mkdir(parents=True)
    (given / "data").write_text("42\n")
    mesh.cli("state", "put", "p", given.parent)
    with state_after_a_power_cut(disk, "p") as left:
        assert (left / "state" / "below" / "data").read_text() == "42\n"
    disk.fail()
    said = mesh.cli("state", "put", "p", given.parent, "--replace", status=1)
    assert "cannot write the state of p:0 on a: Read-only file system" in said


def test_a_program_goes_back_if_the_disk_of_its_target_fails_after_the_claim(mesh, disk, ledger, counter):
    mesh.apply(on="b", count=counter)
    mesh.running("count")
    ledger.hold_stops()
    mesh.cli("move", "count", "a")
    mesh.until_process("count:0", lambda process: process.state == "stopping")
    # No rename works in an append-only directory, so the copy is verified and claimed, and never put in place.
    subprocess.run(["chattr", "+a", mesh.state_dir("a", "count").parents[1]], check=True)
    ledger.hold_stops(False)
    wait_for(lambda: mesh.notes("move_done"))
    assert mesh.running("count", on="b").epoch == 3
    assert "cannot write the state of count:0 on a" in mesh.notes("move_failed")[0].text
    ledger.assert_counts_by_one()
