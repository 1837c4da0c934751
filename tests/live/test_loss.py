"""Members that hang, die, reboot or lose their disk."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from meshctl.agent.stopping import stop_member
from tests.support.ledger import Ledger
from tests.support.mesh import wait_for

QUICK = {"lease": "2s", "fence": "2s", "replace_after": "2.5s"}


@pytest.fixture(autouse=True)
def _quick(mesh):
    """Before the agents start: a new lease makes each join again, and any of them may then lead."""
    mesh.apply(policy=QUICK)


def power_off(mesh, name):
    mesh.signal(name, signal.SIGKILL)
    stop_member(mesh.data_dir(name))
    mesh.until(lambda doc: not doc.is_up(name))


def test_with_its_agent_hung_an_exclusive_program_is_replaced_and_never_runs_twice(mesh, ledger, counter, tmp_path):
    waiter = Ledger(tmp_path / "waiter")
    mesh.start("a")
    mesh.start("b")
    mesh.apply(on="b", count=counter | {"on_loss": "replace"}, waits=waiter.spec())
    mesh.running("count")
    mesh.running("waits")
    fenced = ledger.last().pid
    mesh.signal("b", signal.SIGSTOP)
    wait_for(lambda: ledger.last().member == "a")
    assert any("it starts on empty state" in note.text for note in mesh.notes("lost"))
    assert mesh.status()["programs"]["waits"]["instances"][0]["state"] == "lost"

    mesh.signal("b", signal.SIGCONT)
    wait_for(lambda: not psutil.pid_exists(fenced))
    mesh.running("waits", on="b")
    ledger.assert_one_writer()
    assert ledger.route() == ["b", "a"] and len({step.pid for step in waiter.steps()}) == 1
    assert int((mesh.state_dir("b", "count") / "count").read_text()) > 0


def test_a_replacement_starts_on_the_newest_sealed_copy(mesh, ledger, counter):
    mesh.start("a")
    mesh.start("b", "c")
    mesh.apply(on="a", count=counter | {"on_loss": "replace"})
    for target in "cb":
        mesh.running("count")
        mesh.cli("move", "count", target, "--wait")
    left_c_at = max(step.count for step in ledger.steps() if step.member == "c")
    power_off(mesh, "b")
    first = wait_for(lambda: next((step for step in ledger.steps() if step.epoch == 4), None))
    assert (first.member, first.count) == ("c", left_c_at + 1)
    assert any("the copy from epoch 2" in note.text for note in mesh.notes("lost"))


def test_a_waiting_program_starts_elsewhere_only_on_an_operators_word(mesh, ledger, counter):
    mesh.start("a")
    mesh.start("b")
    mesh.apply(on="a", count=counter)
    mesh.running("count")
    mesh.cli("move", "count", "b", "--wait")
    left_a_at = max(step.count for step in ledger.steps() if step.member == "a")
    assert "is not lost" in mesh.cli("recover", "count", "--yes", status=1)
    power_off(mesh, "b")
    wait_for(lambda: mesh.notes("lost"))
    assert "left behind" in mesh.cli("recover", "count", status=1)
    assert mesh.doc().instances["count:0"].holder == "b"

    mesh.cli("recover", "count", "--yes")
    first = wait_for(lambda: next((step for step in ledger.steps() if step.epoch == 3), None))
    assert (first.member, first.count) == ("a", left_a_at + 1)

    mesh.start("b")
    mesh.until(lambda doc: any(copy.superseded for copy in doc.reports["b"].copies))
    assert ledger.route() == ["a", "b", "a"] and mesh.state_dir("b", "count").exists()


def test_a_source_that_dies_sealed_starts_again_on_its_last_bytes(mesh, ledger, counter):
    mesh.start("a")
    mesh.start("b", "c")
    mesh.apply(on="b", count=counter)
    mesh.running("count")
    ledger.hold_stops()
    mesh.cli("move", "count", "c")
    mesh.until_process("count:0", lambda process: process.state == "stopping")
    mesh.signal("c", signal.SIGSTOP)
    mesh.signal("a", signal.SIGSTOP)
    ledger.hold_stops(False)
    wait_for((mesh.state_dir("b", "count").parent / "sealing").is_symlink)
    before = ledger.last().pid
    mesh.signal("b", signal.SIGKILL)
    mesh.signal("a", signal.SIGCONT)
    wait_for(lambda: mesh.notes("move_failed"))
    mesh.signal("c", signal.SIGCONT)
    mesh.start("b")
    wait_for(lambda: ledger.last().pid != before)
    assert ledger.route() == ["b"]
    ledger.assert_counts_by_one()


def test_a_holder_whose_state_is_gone_says_so_and_does_not_start_empty(mesh, ledger, counter, tmp_path):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")
    state = mesh.state_dir("a", "count")
    state.rename(tmp_path / "unmounted")
    mesh.until(lambda doc: not doc.instances["count:0"].active)
    assert "its state is missing on a" in wait_for(lambda: mesh.notes("lost"))[0].text
    assert not state.exists()

    before = ledger.last().pid
    (tmp_path / "unmounted").rename(state)
    wait_for(lambda: ledger.last().pid != before)
    ledger.assert_counts_by_one()


def test_a_name_belongs_to_one_data_directory_until_it_is_forgotten(mesh, counter):
    mesh.start("a")
    mesh.start("b")
    mesh.apply(on="b", count=counter)
    mesh.running("count")
    assert "another agent is using" in mesh.run("agent", "--name", "b", "--data-dir", mesh.data_dir("b"), status=1)
    assert "b is up" in mesh.cli("member", "forget", "b", "--yes", status=1)
    power_off(mesh, "b")
    assert "belongs to member b" in mesh.run("agent", "--name", "c", "--data-dir", mesh.data_dir("b"), status=2)
    shutil.rmtree(mesh.data_dir("b"))
    assert "another member named b" in mesh.run("agent", "--name", "b", "--data-dir", mesh.data_dir("b"), status=1)

    assert "empty state" in mesh.cli("member", "forget", "b", status=1)
    mesh.cli("member", "forget", "b", "--yes")
    assert mesh.running("count", on="a").epoch == 2
    mesh.start("b")


def test_agent_stop_leaves_the_agent_until_its_programs_have_stopped(mesh, ledger, counter, monkeypatch):
    monkeypatch.setattr("meshctl.agent.stopping._GRACE_S", grace_s := 2.0)
    mesh.start("a")
    mesh.apply(count=counter | {"stop_timeout": "60s"})
    mesh.running("count")
    ledger.hold_stops()
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(stop_member, mesh.data_dir("a"))
        with pytest.raises(TimeoutError):
            stopping.result(2.5 * grace_s)
        is_there = mesh.agents["a"].poll() is None
        monkeypatch.undo()
        ledger.hold_stops(False)
    assert is_there and stopping.result() and mesh.agents["a"].wait(20) == 0
