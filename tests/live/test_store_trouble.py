"""The control plane is not in the data path."""

import re

from meshctl.model.codec import FORMAT
from meshctl.model.programs import Program
from meshctl.store.interface import Put
from tests.support.mesh import wait_for
from tests.support.processes import alive


def test_a_store_that_hangs_or_refuses_stops_no_program(own_etcd, mesh_on_own_etcd, ledger, counter):
    etcd, mesh = own_etcd, mesh_on_own_etcd
    mesh.apply(policy={"lease": "2s"})
    mesh.start("a", "b")
    stateless = {"command": ["sleep", "600"], "migrate": "stateless"}
    mesh.apply(on="b", count=counter, stateless=stateless)
    pids = {name: mesh.pid(name) for name in ("count", "stateless")}
    for cut, heal in ((etcd.pause, etcd.resume), (etcd.kill, etcd.start)):
        cut()
        assert etcd.endpoints[0] in mesh.cli("status", status=3)
        count = ledger.last().count
        wait_for(lambda count=count: ledger.last().count > count + 100)
        heal()
        mesh.until(lambda doc: doc.leader and doc.is_up("a") and doc.is_up("b") and len(doc.loads) == 2)
    # All that may be from before the outage. For a new lease each member joins again, and reports afresh.
    before = mesh.doc().alive
    mesh.apply(policy={"lease": "4s"})
    mesh.until(lambda doc: all(doc.alive.get(name) not in (None, before.get(name)) for name in "ab"))
    assert pids == {name: mesh.pid(name) for name in pids}
    mesh.cli("move", "count", "a", "--wait")
    assert alive(pids["stateless"]) and {step.pid for step in ledger.steps() if step.member == "b"} == {pids["count"]}
    ledger.assert_counts_by_one()


def test_after_the_store_is_lost_state_is_reported_and_adopted_not_deleted(own_etcd, mesh_on_own_etcd, ledger, counter):
    etcd, mesh = own_etcd, mesh_on_own_etcd
    mesh.start("a", "b")
    mesh.apply(on="a", count=counter)
    mesh.running("count")
    mesh.cli("move", "count", "b", "--wait")
    etcd.kill()
    etcd.wipe()
    etcd.start()
    mesh.apply()
    mesh.until(lambda doc: doc.leader and len(doc.loads) == 2)
    mesh.apply(count=counter)
    assert "this mesh has no record of" in wait_for(lambda: mesh.notes("unplaced"))[0].text
    assert len({step.pid for step in ledger.steps() if step.member == "b"}) == 1

    def recovers():
        """Each member may find by itself that the store is behind, and so the mesh may catch up twice."""
        try:
            return mesh.cli("recover", "count", "--from", "b", "--yes")
        except AssertionError as refusal:
            assert "try again" in str(refusal)
            return None

    wait_for(recovers)
    assert mesh.running("count", on="b").epoch > 2
    ledger.assert_counts_by_one()
    assert mesh.state_dir("a", "count").exists()


def test_an_unreadable_record_is_reported_and_stops_nothing(mesh, ledger, counter):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")
    key = f"/meshctl/{mesh.name}/{Program.key_of('count')}"
    mesh.call(lambda store: store.store.txn([], [Put(key, b"\xc1 not msgpack")]))
    assert "d/program/count cannot be read" in wait_for(lambda: mesh.notes("warning"))[0].text
    assert "d/program/count" in mesh.cli("status")
    mesh.apply(other={"command": ["sleep", "600"]})
    mesh.running("other")
    assert mesh.doc().instances["count:0"].active and len({step.pid for step in ledger.steps()}) == 1


def test_a_newer_format_stops_the_agent_but_not_its_programs(mesh, ledger, counter):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")
    key = f"/meshctl/{mesh.name}/{Program.key_of('future')}"
    mesh.call(lambda store: store.store.txn([], [Put(key, bytes([0x92, FORMAT + 1, 0x80]))]))
    assert mesh.agents["a"].wait(30) == 1 and f"has format {FORMAT + 1}" in mesh.logs()
    assert "upgrade meshctl" in mesh.cli("status", status=1)
    count = ledger.last().count
    wait_for(lambda: ledger.last().count > count)


def test_the_leader_compacts_history(own_etcd, mesh_on_own_etcd):
    etcd, mesh = own_etcd, mesh_on_own_etcd
    mesh.cli("sched", "set", "compact=1s")
    mesh.start("a")
    wait_for(lambda: re.search(r"\netcd_debugging_mvcc_compact_revision [1-9]", etcd.monitor(0, "/metrics")))
