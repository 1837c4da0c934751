"""The control plane is not in the data path."""

import re

import pytest

from meshctl.model.programs import Program
from meshctl.store.interface import Put
from tests.support.etcd import EtcdCluster, require_etcd
from tests.support.mesh import Mesh, wait_for


@pytest.fixture
def own(tmp_path):
    """A mesh on an etcd that no other test shares."""
    require_etcd()
    with EtcdCluster(tmp_path / "etcd") as etcd, Mesh(etcd.url, tmp_path) as mesh:
        mesh.ignore_real_load()
        yield etcd, mesh
    print(mesh.logs())
    assert "Traceback" not in mesh.logs()


def test_a_store_that_hangs_or_refuses_stops_no_program(own, ledger, counter):
    etcd, mesh = own
    mesh.start("a", "b")
    stateless = {"command": ["sleep", "600"], "migrate": "stateless"}
    mesh.apply(on="b", policy={"lease": "2s"}, count=counter, stateless=stateless)
    pids = {name: mesh.pid(name) for name in ("count", "stateless")}
    for cut, heal in ((etcd.pause, etcd.resume), (etcd.kill, etcd.start)):
        cut()
        assert etcd.endpoints[0] in mesh.run("status", status=3)
        count = ledger.last().count
        wait_for(lambda count=count: ledger.last().count > count + 100)
        heal()
        mesh.until(lambda doc: doc.leader and doc.is_up("a") and doc.is_up("b") and len(doc.loads) == 2)
    assert pids == {name: mesh.pid(name) for name in pids}
    mesh.run("move", "count", "a", "--wait")
    ledger.assert_counts_by_one()


def test_after_the_store_is_lost_state_is_reported_and_adopted_not_deleted(own, ledger, counter):
    etcd, mesh = own
    mesh.start("a", "b")
    mesh.apply(on="a", count=counter)
    mesh.running("count")
    mesh.run("move", "count", "b", "--wait")
    etcd.kill()
    etcd.wipe()
    etcd.start()
    mesh.ignore_real_load()
    mesh.until(lambda doc: doc.leader and len(doc.loads) == 2)
    mesh.apply(count=counter)
    assert "this mesh has no record of" in wait_for(lambda: mesh.notes("unplaced"))[0].text
    assert len({step.pid for step in ledger.steps() if step.member == "b"}) == 1

    mesh.run("recover", "count", "--from", "b", "--yes")
    assert mesh.running("count", on="b").epoch == 3
    ledger.assert_counts_by_one()
    assert mesh.state_dir("a", "count").exists()


def test_an_unreadable_record_is_reported_and_stops_nothing(mesh, ledger, counter):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")
    key = f"/meshctl/{mesh.name}/{Program.key_of('count')}"
    mesh.call(lambda store: store.store.txn([], [Put(key, b"\xc1 not msgpack")]))
    assert "d/program/count cannot be read" in wait_for(lambda: mesh.notes("warning"))[0].text
    assert "d/program/count" in mesh.run("status")
    mesh.apply(other={"command": ["sleep", "600"]})
    mesh.running("other")
    assert mesh.doc().instances["count:0"].active and len({step.pid for step in ledger.steps()}) == 1


def test_a_newer_format_stops_the_agent_but_not_its_programs(mesh, ledger, counter):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")
    key = f"/meshctl/{mesh.name}/{Program.key_of('future')}"
    mesh.call(lambda store: store.store.txn([], [Put(key, b"\x92\x02\x80")]))
    assert mesh.agents["a"].wait(30) == 1 and "has format 2" in mesh.logs()
    assert "upgrade meshctl" in mesh.run("status", status=1)
    count = ledger.last().count
    wait_for(lambda: ledger.last().count > count)


def test_the_leader_compacts_history(own):
    etcd, mesh = own
    mesh.start("a")
    mesh.run("sched", "set", "compact=1s")
    wait_for(lambda: re.search(r"\netcd_debugging_mvcc_compact_revision [1-9]", etcd.monitor(0, "/metrics")))
