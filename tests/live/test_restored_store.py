"""A store that goes back to a backup, while the disks do not."""

import shutil
import signal
import sys

import psutil
import pytest

from tests.support.ledger import Ledger
from tests.support.mesh import wait_for

LISTENS = 'import os, socket, time; s = socket.create_server(("", int(os.environ["MESH_PORT_WEB"]))); time.sleep(600)'


@pytest.fixture
def mesh(mesh_on_own_etcd):
    return mesh_on_own_etcd


@pytest.fixture
def ledgers(tmp_path):
    return {name: Ledger(tmp_path / name) for name in ("waits", "replaced")}


@pytest.fixture
def policy():
    return {"replace_after": "30s"}  # so that the mesh waits for an agent that is slow to start


@pytest.fixture
def moved(mesh, own_etcd, ledgers, policy):
    """Both programs have moved from a to b since the backup."""
    mesh.start("a", "b")
    replaced = ledgers["replaced"].spec() | {"on_loss": "replace", "exclusive": True}
    mesh.apply(on="a", policy=policy, waits=ledgers["waits"].spec(), replaced=replaced)
    for name in ledgers:
        mesh.running(name, "a")
    own_etcd.back_up()
    for name in ledgers:
        mesh.cli("move", name, "b", "--wait")
    return {name: mesh.pid(name) for name in ledgers}


def caught_up(mesh):
    return mesh.until(lambda doc: doc.catch_up.noticed_by and not doc.catch_up.open, 90)


def assert_unbroken(ledgers):
    for ledger in ledgers.values():
        count = ledger.last().count
        wait_for(lambda ledger=ledger, count=count: ledger.last().count > count)
        ledger.assert_counts_by_one()
        ledger.assert_one_writer()


def test_programs_that_have_moved_since_run_on_and_no_epoch_is_given_twice(mesh, own_etcd, ledgers, moved):
    own_etcd.restore()
    caught_up(mesh)
    assert {name: mesh.pid(name) for name in ledgers} == moved
    said = [note.text for note in mesh.notes("recovered")]
    assert "waits:0 goes on from its newest copy, of epoch 2 on b; the store had epoch 1 on a" in said
    assert "the store was restored from a backup" in said[-1] and not mesh.notes("lost")
    mesh.cli("move", "replaced", "a", "--wait")
    assert mesh.running("replaced", "a").epoch > mesh.doc().catch_up.floor > 2
    assert_unbroken(ledgers)


def test_agents_that_were_restarted_learn_it_from_their_disks(mesh, own_etcd, ledgers, moved):
    """The old holder comes first, and its spare copies are gone, so that only its bookmark tells."""
    for name in "ab":
        mesh.signal(name, signal.SIGTERM)
    shutil.rmtree(mesh.data_dir("a") / "instances")
    own_etcd.restore()
    mesh.spawn("a")
    wait_for(lambda: [note for note in mesh.notes("warning") if "the mesh waits for b" in note.text])
    assert "try again" in mesh.cli("recover", "waits", "--from", "a", "--yes", status=1)
    mesh.spawn("b")
    caught_up(mesh)
    assert {name: mesh.pid(name) for name in ledgers} == moved
    assert_unbroken(ledgers)


@pytest.mark.parametrize("policy", [{"lease": "3s", "fence": "1.5s", "replace_after": "2s"}])
def test_a_member_that_returns_late_is_heard_then(mesh, own_etcd, ledgers, moved):
    mesh.signal("b", signal.SIGKILL)
    own_etcd.restore()
    assert caught_up(mesh).catch_up.absent == ("b",)
    assert mesh.running("replaced", "a").epoch > 2
    [waits] = mesh.status()["programs"]["waits"]["instances"]
    assert waits["state"] == "lost" and "has not been heard since the restore" in waits["reason"]
    mesh.spawn("b")
    assert mesh.running("waits", "b").epoch == 2 and mesh.pid("waits") == moved["waits"]
    assert_unbroken({"waits": ledgers["waits"]})
    ledgers["replaced"].assert_one_writer()


def test_a_program_whose_port_the_store_has_lost_is_started_on_a_known_one(mesh, own_etcd):
    mesh.start("a", "b")
    mesh.apply(
        on="a", web={"command": [sys.executable, "-c", LISTENS], "ports": {"web": "auto"}, "ready": {"tcp": "web"}}
    )
    mesh.running("web")
    own_etcd.back_up()
    mesh.cli("move", "web", "b", "--wait")
    own_etcd.restore()
    caught_up(mesh)
    port = mesh.until(lambda doc: doc.instances["web:0"].ports).instances["web:0"].ports["web"]
    wait_for(lambda: port in [each.laddr.port for each in psutil.net_connections() if each.status == "LISTEN"])


def test_recover_goes_back_to_an_earlier_copy_of_a_program_that_runs_and_forth_again(mesh, ledger, counter):
    mesh.start("a", "b")
    mesh.apply(on="a", count=counter)
    mesh.running("count")
    mesh.cli("move", "count", "b", "--wait")
    assert "b has no earlier copy" in mesh.cli("recover", "count", "--from", "b", status=1)
    assert "only from 1" in mesh.cli("recover", "count", "--from", "a", "--epoch", "7", status=1)
    assert "starts on the copy from epoch 1 on a" in mesh.cli("recover", "count", "--from", "a", status=1)
    for epoch, member in ((3, "a"), (4, "b")):
        mesh.cli("recover", "count", "--from", member, "--yes")
        mesh.until(lambda doc, epoch=epoch: doc.instances["count:0"].epoch == epoch)
        mesh.running("count", member)
    counts = {epoch: [step.count for step in ledger.steps() if step.epoch == epoch] for epoch in (1, 2, 3, 4)}
    assert (counts[3][0], counts[4][0]) == (counts[1][-1] + 1, counts[2][-1] + 1)
    ledger.assert_one_writer()
