"""Standby copies, between real agents."""

import json
import os
import shutil
import signal

import pytest

from meshctl.sched.commands import operators
from meshctl.sched.standbys.keeping import unheard_standby
from tests.live.test_metrics import scrape
from tests.support.disks import tmpfs
from tests.support.ledger import Ledger
from tests.support.mesh import wait_for

QUICK = {"lease": "2s", "fence": "1.5s", "replace_after": "2s"}
SYNCED = {"standbys": 1, "sync_every": "0.2s"}
MIB = 1 << 20


def standbys(mesh, program):
    return {each["member"]: each for each in mesh.status()["programs"][program]["instances"][0]["standbys"]}


def copy_on(mesh, member, id="p:0"):
    return mesh.doc().standbys_of(id).get(member)


def next_sync(mesh, member, id="p:0"):
    """Returns once the member has a copy that was taken after this call."""
    for _ in range(2):
        before = copy_on(mesh, member, id)
        copy = wait_for(lambda before=before: (now := copy_on(mesh, member, id)) != before and now)
    return copy


def count_in(state):
    return int((state / "count").read_text())


def test_a_dead_disk_costs_only_the_time_since_the_last_sync(mesh, ledger):
    mesh.add_machine("a")
    mesh.start("b", "a")
    counter = ledger.spec() | SYNCED | {"command": ledger.command(mib=2)}
    mesh.apply(on="a", p=counter, policy=QUICK)
    mesh.running("p")
    safe = ledger.last().count
    next_sync(mesh, "b")
    assert "standby: b (" in mesh.cli("status") and standbys(mesh, "p")["b"]["behind"] is None
    mesh.reboot("a")
    shutil.rmtree(mesh.data_dir("a"))
    mesh.until(lambda doc: not doc.is_up("a") and not unheard_standby(doc, doc.instances["p:0"]))
    said = mesh.cli("recover", "p", status=1)
    assert "the standby copy from epoch 1 on b, which is " in said and "s old" in said
    mesh.cli("recover", "p", "--yes")
    mesh.running("p", on="b")
    assert next(step.count for step in ledger.steps() if step.member == "b") > safe and not ledger.torn()
    wait_for(lambda: not list((mesh.data_dir("b") / "standbys").glob("*/*")))
    assert "p:0 has 0 of 1 standbys: a: down" in wait_for(lambda: "has 0" in (text := mesh.cli("status")) and text)


def test_a_member_that_is_shut_down_loses_nothing_and_its_jobs_can_be_read(mesh, ledger, tmp_path):
    mesh.start("b", "a")
    job = {"command": ["sh", "-c", "echo 42 > result; echo one; echo two"], "kind": "job", "standbys": 1}
    service = ledger.spec() | {"standbys": 1, "sync_every": "1h", "on_loss": "replace"}
    mesh.apply(on="a", p=service, job=job, policy=QUICK)
    mesh.running("p")
    mesh.until(lambda doc: doc.instances["job:0"].result and doc.instances["job:0"].synced == ("b",))
    wait_for(lambda: copy_on(mesh, "b"))
    mesh.run("agent", "stop", "--data-dir", mesh.data_dir("a"))
    mesh.running("p", on="b")
    ledger.assert_counts_by_one()
    assert any("was taken after it stopped" in note.text for note in mesh.notes("lost"))
    assert standbys(mesh, "job") == {"b": {"member": "b", "age_s": 0, "behind": None}}
    mesh.cli("state", "get", "job", tmp_path / "out")
    assert (tmp_path / "out" / "result").read_text() == "42\n"
    assert mesh.run("logs", "job") == "one\ntwo\n" and mesh.run("logs", "job", "-n", "1") == "two\n"
    mesh.cli("member", "forget", "a", "--yes")
    mesh.until(lambda doc: doc.instances["job:0"].has_state)
    assert (
        mesh.status()["programs"]["job"]["instances"][0]["state"] == "done" and mesh.run("logs", "job") == "one\ntwo\n"
    )
    assert (mesh.state_dir("b", "job") / "result").read_text() == "42\n"


def test_a_move_to_a_standby_sends_only_the_rest_and_the_old_holder_stands_by(mesh, ledger):
    mesh.start("a", "b", "c")
    mesh.apply(on="a", p=ledger.spec() | SYNCED)
    mesh.running("p")
    (mesh.state_dir("a", "p") / "data").write_bytes(data := os.urandom(8 * MIB))
    (standby,) = mesh.until(lambda doc: doc.instances["p:0"].standbys).instances["p:0"].standbys
    # Named, as real load would decide where a drain sends it. The story standby-draws-a-move has that choice.
    for source, target in (("a", standby), (standby, "a")):
        next_sync(mesh, target)
        mesh.cli("move", "p", target, "--wait")
        assert mesh.notes("move_done")[-1].sent_bytes < MIB
        mesh.until(
            lambda doc, old=source: (p := doc.instances["p:0"]).standbys == (old,) and doc.has_standby_copy(p, old)
        )
    assert (mesh.state_dir(target, "p") / "data").read_bytes() == data
    ledger.assert_counts_by_one()


def test_a_unit_is_synced_at_one_instant(mesh, tmp_path):
    """One program copies the other's count, so at any instant its own is the same or a little behind."""
    mesh.add_machine("a")
    mesh.start("b", "a")
    lead = Ledger(tmp_path / "lead").spec() | SYNCED | {"on_loss": "replace"}
    lead["command"] = Ledger(tmp_path / "lead").command(step_s=0.001)
    copying = "while :; do read n < ../../../../p/0/current/state/count; echo $n >> seen; done"
    echo = {"command": ["sh", "-c", copying], "colocate_with": "p", "on_loss": "replace"}
    mesh.apply(on="a", p=lead, echo=echo, policy=QUICK)
    mesh.running("echo")
    for _ in range(3):
        next_sync(mesh, "b")
    mesh.cli("sched", "pause")
    mesh.reboot("a")
    mesh.until(lambda doc: not doc.is_up("a"))
    for name in ("p", "echo"):
        mesh.cli("state", "get", name, tmp_path / name)
    assert 0 < int((tmp_path / "echo" / "seen").read_text().split()[-1]) <= count_in(tmp_path / "p")
    assert copy_on(mesh, "b").instant == copy_on(mesh, "b", "echo:0").instant


def test_a_standby_whose_disk_fills_keeps_its_copy_and_is_told_of(mesh, ledger, tmp_path):
    with tmpfs(mesh.data_dir("b"), 8, lazy=True):
        mesh.start("a", options=("--metrics", "127.0.0.1:0"))
        mesh.start("b")
        mesh.apply(on="a", p=ledger.spec() | SYNCED)
        pid = mesh.pid("p")
        next_sync(mesh, "b")
        (big := mesh.state_dir("a", "p") / "big").write_bytes(os.urandom(16 * MIB))
        wait_for(lambda: [note for note in mesh.notes("warning") if "p:0 cannot be synced from a to b" in note.text])
        assert "too little space" in wait_for(lambda: standbys(mesh, "p")["b"]["behind"])
        assert "warning: the standby of p:0 on b is" in mesh.cli("status")
        findings = json.loads(mesh.cli("doctor", "--json"))["findings"]
        assert shutil.disk_usage(mesh.data_dir("b")).free > 4 * MIB
        assert any(each["check"] == "standbys" and "behind" in each["text"] for each in findings)
        wait_for(lambda: scrape(mesh, "a")["meshctl_standby_behind", "0", "b", "p"] == 1)
        assert scrape(mesh, "a")["meshctl_standby_age_seconds", "0", "b", "p"] > 9
        kept = mesh.data_dir("b") / "standbys/p/0/second/state"
        assert count_in(kept) > 0 and not (kept / "big").exists()
        big.unlink()
        wait_for(lambda: standbys(mesh, "p")["b"]["behind"] is None)
        assert mesh.pid("p") == pid and not mesh.notes("exited")
        mesh.stop_members()


@pytest.mark.parametrize("ending", ["stop", "evict"])
def test_a_program_that_is_stopped_or_evicted_gets_a_last_sync(mesh, ledger, ending):
    mesh.start("a", "b")
    mesh.apply(on="a", p=ledger.spec() | {"standbys": 1, "sync_every": "1h", "on_owner": "evict", "pin": ["a"]})
    mesh.running("p")
    wait_for(lambda: copy_on(mesh, "b"))
    mesh.edit(operators.owner_busy, "b", "claim")  # not even the standby's owner holds that back
    mesh.edit(*((operators.stop, "p") if ending == "stop" else (operators.owner_busy, "a", "claim")))
    wait_for(lambda: copy_on(mesh, "b").is_last)
    assert count_in(mesh.data_dir("b") / "standbys/p/0/first/state") == ledger.last().count


def test_syncs_wait_for_a_standbys_owner_and_go_on_after_restarts(mesh, ledger):
    mesh.start("a", "b")
    mesh.apply(on="a", p=ledger.spec() | SYNCED)
    next_sync(mesh, "b")
    mesh.edit(operators.owner_busy, "b", "claim")
    wait_for(lambda: [note for note in mesh.notes("warning") if "b is in use by its owner" in note.text])
    mesh.edit(operators.owner_auto, "b")
    for name in "ab":
        mesh.signal(name, signal.SIGKILL)
        mesh.start(name)
        next_sync(mesh, "b")
    mesh.apply(p=ledger.spec())
    wait_for(lambda: not copy_on(mesh, "b") and not list((mesh.data_dir("b") / "standbys").glob("*/*")))
    ledger.assert_one_writer()


def test_a_program_that_writes_nothing_is_not_frozen_and_its_standby_stays_fresh(mesh):
    mesh.start("a", "b")
    mesh.apply(on="a", p={"command": ["sh", "-c", "echo 1 > data; exec sleep 1h"]} | SYNCED)
    status = f"/proc/{mesh.pid('p')}/status"

    def is_left_alone():
        with open(status) as before:
            switches = before.readlines()[-2:]
        next_sync(mesh, "b")
        with open(status) as after:
            return switches == after.readlines()[-2:]

    wait_for(is_left_alone)


def test_a_member_takes_no_copy_of_a_user_that_it_does_not_allow(mesh, counter, tmp_path):
    mesh.start("a")
    mesh.start("b", options=("--allow-user", "nobody"))
    (file := tmp_path / "mesh.json").write_text(json.dumps({"programs": {"p": counter | {"standbys": 2}}}))
    assert "2 are asked for, but the mesh has only 1" in mesh.cli("apply", file, "--json")
    shortfall = mesh.until(lambda doc: any(each.standby_shortfall for each in doc.instances.values())).instances["p:0"]
    assert shortfall.standby_shortfall == "0 of 2 standbys: b: its user is not in --allow-user"
