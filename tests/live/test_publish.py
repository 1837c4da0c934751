"""`publish`. The homelab example has members with networks of their own."""

import signal
import socket

import psutil

from tests.support.mesh import wait_for
from tests.support.reaching import TALKER, call, listens, steady_calls


def forwarders(mesh, member):
    folder = str(mesh.data_dir(member) / "keeper")
    here = [each for each in psutil.process_iter(["cwd", "cmdline"]) if each.info["cwd"] == folder]
    return [each for each in here if "meshctl.peer.forwarding.forwarder" in (each.info["cmdline"] or ())]


def test_a_port_is_forwarded_through_moves_an_agents_restart_and_an_outage(own_etcd, mesh_on_own_etcd, port):
    mesh = mesh_on_own_etcd
    mesh.start("edge")
    mesh.cli("drain", "edge")
    mesh.apply(talk=TALKER | {"publish": {"main": port}, "pin": ["a", "b"]})
    wait_for(lambda: listens("127.0.0.1", port))
    mesh.start("a")  # these two share the machine, and leave the port to the member that has it
    mesh.running("talk")
    mesh.start("b")
    with steady_calls(port, per_s=20) as calls:
        mesh.cli("move", "talk", "b", "--wait")
        for number in (signal.SIGTERM, signal.SIGKILL):
            mesh.signal("edge", number)
            assert call(port).outcome == "b:0"
            mesh.start("edge")
        mesh.cli("move", "talk", "a", "--wait")
        wait_for(lambda: calls and calls[-1].outcome == "a:0")
    # A request that the program has not answered when it exits is lost.
    assert {"a:0", "b:0"} <= {each.outcome for each in calls} <= {"a:0", "b:0", "reset"}
    status = mesh.status()
    assert status["programs"]["talk"]["published"] == {"main": port} and f"published: main {port}" in mesh.cli("status")
    assert not any(member["unpublished"] for member in status["members"].values()) and not mesh.notes("warning")

    own_etcd.kill()
    assert call(port).outcome == "a:0"
    for name in ("edge", "a", "b"):
        mesh.signal(name, signal.SIGKILL)
        (forwarder,) = forwarders(mesh, name)
        assert not any(variable.startswith("MESHCTL_") for variable in forwarder.environ())
        forwarder.kill()
    wait_for(lambda: call(port).outcome == "a:0")


def test_a_port_that_cannot_be_had_is_told_and_taken_later_and_given_up_with_its_key(mesh, port):
    def unpublished():
        return mesh.status()["members"]["a"]["unpublished"]

    mesh.start("a")
    mesh.apply(talk=TALKER)
    pid = mesh.pid("talk")
    assert not forwarders(mesh, "a")
    with socket.create_server(("127.0.0.1", port)):
        mesh.apply(talk=TALKER | {"publish": {"main": port}})
        problem = f"port {port} of talk is not forwarded: Address already in use"
        assert wait_for(unpublished) == [problem] and problem in mesh.cli("status")
        (note,) = wait_for(lambda: mesh.notes("warning"))
        assert (note.text, note.program, note.member) == (f"on a, {problem}", "talk", "a")
    wait_for(lambda: call(port).outcome == "a:0" and not unpublished())
    mesh.apply(talk=TALKER)
    # A process that exits loses its command line before its sockets, so neither end implies the other.
    wait_for(lambda: not forwarders(mesh, "a") and call(port).outcome == "refused")
    assert mesh.pid("talk") == pid


def test_allow_user_keeps_guests_from_privileged_ports(mesh):
    mesh.start("a", options=["--allow-user", "nobody"])
    mesh.apply(stopped=True, talk=TALKER | {"publish": {"main": 1023}})
    (problem,) = wait_for(lambda: mesh.status()["members"]["a"]["unpublished"])
    assert problem.endswith("--allow-user keeps guests from ports below 1024") and not forwarders(mesh, "a")
