"""A member's data directory that turns up somewhere else."""

import signal
import subprocess

import psutil
import pytest

from tests.support.mesh import MESHCTL, wait_for

SHORT_LEASE = {"lease": "2s", "fence": "1.5s", "replace_after": "2s"}
SAVES = {
    "command": ["sh", "-c", "echo $MESH_EPOCH >> starts; exec sleep 600"],
    "ready": {"command": ["test", "-s", "starts"]},
}


@pytest.fixture
def original(mesh):
    machine = mesh.add_machine("a")
    mesh.apply(saves=SAVES, policy=SHORT_LEASE)
    mesh.start("a")
    mesh.running("saves")
    return machine


def clone(mesh):
    """It has the original's path, too."""
    machine = mesh.add_machine("clone", member="a", paths_of="a")
    subprocess.run(["cp", "-a", mesh.data_dir("a"), machine.data_dir], check=True)
    return machine


def refusal(mesh, name):
    mesh.spawn(name)
    assert mesh.agents[name].wait(60) == 1
    return (mesh.directory / f"{name}.log").read_text().splitlines()[-1]


def starts(mesh, name):
    return len((mesh.state_dir(name, "saves") / "starts").read_text().split())


def test_a_copy_on_the_same_boot_neither_joins_nor_touches_the_originals_program(mesh, ledger, counter):
    mesh.apply(count=counter, policy=SHORT_LEASE)
    mesh.start("a")
    pid, session = mesh.pid("count"), mesh.doc().alive["a"].session
    subprocess.run(["cp", "-a", mesh.data_dir("a"), copy := mesh.directory / "copy"])  # the counter renames files
    said = mesh.run("agent", "--name", "a", "--data-dir", copy, status=1)
    assert "member a is running in another directory" in said
    count = ledger.last().count
    wait_for(lambda: ledger.last().count > count + 3)
    assert {step.pid for step in ledger.steps()} == {pid} and mesh.doc().alive["a"].session == session


@pytest.mark.parametrize("same_machine_id", [False, True])
def test_a_copy_starts_nothing_while_the_originals_agent_is_away(mesh, original, same_machine_id):
    pid, machine = mesh.pid("saves"), clone(mesh)
    machine.set_machine_id(original.machine_id if same_machine_id else None)
    mesh.signal("a", signal.SIGKILL)
    said = refusal(mesh, "clone")
    assert ("in another directory" if same_machine_id else "on another machine") in said
    assert "saves:0 may still be running there" in said and "meshctl member accept a" in said
    mesh.start("a")
    assert mesh.pid("saves") == pid and starts(mesh, "a") == starts(mesh, "clone") == 1


def test_an_accepted_copy_takes_over_and_the_original_that_returns_stops_its_program(mesh, original):
    pid = mesh.pid("saves")
    clone(mesh)
    assert "a is up" in mesh.cli("member", "accept", "a", "--yes", status=1)
    mesh.signal("a", signal.SIGKILL)
    mesh.until(lambda doc: not doc.is_up("a"))
    assert "saves:0 goes on from the copy" in mesh.cli("member", "accept", "a", status=1)
    mesh.cli("member", "accept", "a", "--yes")
    mesh.start("clone")
    wait_for(lambda: starts(mesh, "clone") == 2)
    wait_for(lambda: [note for note in mesh.notes("recovered") if note.member == "a"])
    assert "is running on another machine" in refusal(mesh, "a")
    assert not psutil.pid_exists(pid) and starts(mesh, "a") == 1


def test_a_directory_that_was_copied_after_a_clean_stop_needs_no_word_and_an_earlier_copy_does(mesh, original):
    early = mesh.add_machine("early", member="a")
    subprocess.run(["cp", "-a", mesh.data_dir("a"), early.data_dir], check=True)
    subprocess.run([*original.prefix, *MESHCTL, "agent", "stop", "--data-dir", original.own_data_dir], check=True)
    assert "the state of saves:0 may be newer there" in refusal(mesh, "early")
    clone(mesh)
    mesh.start("clone")
    wait_for(lambda: starts(mesh, "clone") == 2)


def test_a_reboot_needs_no_word(mesh, original):
    mesh.reboot("a")
    mesh.start("a")
    wait_for(lambda: starts(mesh, "a") == 2)
