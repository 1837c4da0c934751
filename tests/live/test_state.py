"""Data that operators bring in and take out, and disks that run short."""

import os
import signal
import sys
from contextlib import ExitStack

import pytest
import trio

from meshctl.agent.stopping import stop_member
from meshctl.client.calling import call_holder
from meshctl.peer.calls import Done, GetState
from meshctl.peer.channel import PeerError
from meshctl.transfer.receiver import TreeReceiver
from tests.support.disks import tmpfs
from tests.support.mesh import wait_for

# After a crash at any instant, the first file is equal to the second or one ahead.
TWO_FILES = """
import os
files = [os.open(name, os.O_RDWR | os.O_CREAT) for name in ("a-first", "z-second")]
open("m-between", "wb").write(os.urandom(4 << 20))
count = 0
while True:
    count += 1
    for file in files:
        os.pwrite(file, b"%020d" % count, 0)
"""


def test_existing_data_is_brought_in_moved_and_taken_out(mesh, ledger, counter, tmp_path):
    data = tmp_path / "data"
    (data / "deep").mkdir(parents=True)
    (data / "count").write_text("41")
    (data / "deep" / "link").symlink_to("../count")
    mesh.start("a", "b")
    mesh.apply(stopped=True, on="b", count=counter)
    mesh.cli("state", "put", "count", data)
    assert "has state already" in mesh.cli("state", "put", "count", data, status=1)
    mesh.cli("start", "count")
    assert wait_for(ledger.steps)[0].count == 42
    assert "is not stopped" in mesh.cli("state", "put", "count", data, "--replace", status=1)

    mesh.cli("move", "count", "a", "--wait")
    mesh.cli("stop", "count")
    mesh.cli("state", "put", "count", data, "--replace")
    (aside,) = mesh.data_dir("a").glob("instances/count/0/aside-*/state/count")
    assert int(aside.read_text()) == ledger.last().count

    mesh.cli("state", "get", "count", tmp_path / "out")
    assert (tmp_path / "out" / "deep" / "link").read_text() == "41"
    assert "not an empty directory" in mesh.cli("state", "get", "count", tmp_path / "out", status=2)
    assert "not a directory" in mesh.cli("state", "put", "count", tmp_path / "nowhere", status=2)


@pytest.mark.parametrize("containment", ["", "process"])
def test_a_copy_of_a_running_program_is_of_one_instant(mesh, tmp_path, containment):
    mesh.env |= {"MESHCTL_CONTAINMENT": containment} if containment else {}
    mesh.start("a")
    mesh.apply(
        busy={"command": ["nice", sys.executable, "-c", TWO_FILES], "ready": {"command": ["test", "-s", "z-second"]}}
    )
    pid = mesh.pid("busy")
    mesh.cli("state", "get", "busy", tmp_path / "out")
    first, second = (int((tmp_path / "out" / name).read_text()) for name in ("a-first", "z-second"))
    assert first - second in (0, 1) and mesh.pid("busy") == pid


def test_a_program_thaws_if_its_agent_dies_during_a_copy(mesh, ledger, counter, tmp_path):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")

    async def stall_in_the_last_pass(store):
        async with call_holder(store, "count") as holder:
            await holder.channel.send(GetState(holder.secret, holder.id))
            receiver = TreeReceiver(tmp_path / "out")
            for _ in range(2):
                await receiver.receive_pass(holder.channel, False)
            await trio.to_thread.run_sync(mesh.until_process, "count:0", lambda process: process.frozen)
            mesh.signal("a", signal.SIGKILL)

    mesh.call(stall_in_the_last_pass)
    count = ledger.last().count
    wait_for(lambda: ledger.last().count > count + 3)


def test_a_client_without_a_ticket_is_refused(mesh, counter):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")

    async def call_with_another_secret(store):
        async with call_holder(store, "count") as holder:
            await holder.channel.send(GetState(b"guessed", holder.id))
            with pytest.raises(PeerError, match="only clients that have a ticket"):
                await holder.channel.receive(Done)

    mesh.call(call_with_another_secret)


def test_a_short_disk_gives_up_spare_copies_or_fails_the_move_before_the_stop(mesh, ledger, counter):
    small = mesh.data_dir("a") / "instances"
    with tmpfs(mesh.data_dir("a"), 48, lazy=True), ExitStack() as stack:
        mesh.start("a", "b")
        stack.callback(stop_member, mesh.data_dir("a"))
        mesh.apply(on="b", count=counter, old={"command": ["sleep", "600"]})
        for name in ("count", "old"):
            mesh.running(name)
            (mesh.state_dir("b", name) / "blob").write_bytes(os.urandom(30 << 20))
        mesh.cli("move", "old", "a", "--wait")
        said = mesh.cli("move", "count", "a", "--wait", status=1)
        assert "space" in said or "not enough free disk" in said
        assert len({step.pid for step in ledger.steps()}) == 1

        mesh.cli("move", "old", "b", "--wait")
        assert (small / "old" / "0" / "current").exists()
        mesh.until(lambda doc: doc.loads["a"].free_disk > 32 << 20)
        mesh.cli("move", "count", "a", "--wait")
        assert not (small / "old" / "0").exists()
        ledger.assert_counts_by_one()
