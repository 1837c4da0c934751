"""Real agents on fakes, at moments that the fault simulator's seeds reach seldom."""

import pytest

from meshctl.model.members import Report
from meshctl.model.meshfile import MeshFile
from meshctl.model.spec import Spec
from meshctl.sched.commands.applying import apply
from tests.fakes.timeline import Timeline
from tests.simulator.faults import switch_off
from tests.simulator.mesh import Mesh


@pytest.fixture
def time():
    return Timeline()


async def until(time, condition):
    for _ in range(60_000):
        if condition():
            return
        await time.sleep(0.001)
    raise AssertionError("still waiting")


async def test_an_agent_that_is_held_up_after_a_reboot_does_not_take_its_old_lease_for_a_rivals(time, nursery):
    mesh = Mesh(time, nursery, "a")
    await until(time, lambda: mesh.doc.leader)
    machine, old = mesh.machines["a"], mesh.doc.alive["a"]

    def hold_up_the_reply(member, task):
        mesh.before_step = None
        time.after(0.002, lambda: setattr(machine.life, "paused_until", time.now + 30))

    switch_off(mesh, "a", 0.1)
    mesh.before_step = hold_up_the_reply
    await until(time, lambda: mesh.doc.alive.get("a") not in (None, old))


async def test_a_restore_that_takes_only_a_report_is_noticed(time, nursery):
    mesh = Mesh(time, nursery, "a")
    mesh.operate(*apply(mesh.doc, MeshFile({}, {"p": Spec(("run",))}), "file", "lineage"))

    def reported():
        return (
            (report := mesh.doc.table(Report).get("a")) and "p:0" in report.processes and report.processes["p:0"].state
        )

    await until(time, lambda: reported() == "starting")
    backup = mesh.server.back_up()
    await until(time, lambda: reported() == "running")
    await time.sleep(0.1)
    mesh.restore(backup)
    assert reported() == "starting"
    await until(time, lambda: reported() == "running")


async def test_a_join_that_a_restore_takes_before_its_agent_has_seen_it_is_made_again(time, nursery, monkeypatch):
    mesh = Mesh(time, nursery, "a")
    await until(time, lambda: mesh.doc.leader)
    old, grant, backups = mesh.doc.alive["a"], mesh.server.grant, []

    def grant_and_back_up(ttl_s):
        lease = grant(ttl_s)
        backups.append(mesh.server.back_up())
        return lease

    monkeypatch.setattr(mesh.server, "grant", grant_and_back_up)
    mesh.server.revoke(mesh.server.lease_of[next(key for key in mesh.server.lease_of if old.key in str(key))])
    await until(time, lambda: mesh.doc.alive.get("a") not in (None, old))
    mesh.restore(backups[0])
    assert "a" not in mesh.doc.alive
    await until(time, lambda: "a" in mesh.doc.alive)
