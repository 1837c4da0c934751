"""Running, stopping and changing programs."""

import signal
import socket
import sys

import psutil

from tests.support.mesh import wait_for
from tests.support.processes import processes_naming


def test_stop_keeps_the_state_and_apply_revives_a_removed_program(mesh, ledger, counter):
    mesh.start("a")
    mesh.apply(count=counter)
    for away, back in (("stop", lambda: mesh.cli("start", "count")), ("rm", lambda: mesh.apply(count=counter))):
        mesh.running("count")
        pid = ledger.last().pid
        mesh.cli(away, "count")
        mesh.until(lambda doc: doc.instances["count:0"].reservation is None)
        assert not psutil.pid_exists(pid)
        back()
        wait_for(lambda pid=pid: ledger.last().pid != pid)
    ledger.assert_counts_by_one()


def test_old_copies_and_removed_programs_go_after_keep_copies_for(mesh, counter):
    mesh.start("a", "b")
    mesh.apply(on="b", policy={"keep_copies_for": "1s"}, count=counter)
    mesh.running("count")
    mesh.cli("move", "count", "a", "--wait")
    wait_for(lambda: not mesh.state_dir("b", "count").exists())
    assert mesh.state_dir("a", "count").exists()
    mesh.cli("rm", "count")
    mesh.until(lambda doc: not doc.programs and not doc.instances)
    wait_for(lambda: not list(mesh.directory.glob("?/instances/*/*")) + list(mesh.directory.glob("?/trash/*")))
    mesh.apply(count=counter)
    assert mesh.running("count").epoch == 3


def test_a_program_is_purged_while_a_member_is_down_which_deletes_its_copy_when_it_is_back(mesh, counter):
    mesh.start("a", "b")
    mesh.apply(on="b", count=counter)
    mesh.running("count")
    mesh.cli("move", "count", "a", "--wait")
    mesh.signal("b", signal.SIGKILL)
    mesh.until(lambda doc: not doc.is_up("b"))
    mesh.cli("sched", "set", "keep_copies_for=1s")
    mesh.cli("rm", "count")
    mesh.until(lambda doc: not doc.programs and not doc.instances and doc.erasures)
    assert mesh.state_dir("b", "count").exists()
    mesh.start("b")
    mesh.until(lambda doc: not doc.erasures)
    assert not mesh.state_dir("b", "count").exists() and not mesh.status()["unknown_copies"]


def test_a_program_gets_its_variables_and_a_port_but_no_credentials(mesh):
    mesh.env["MESHCTL_SECRET_PROBE"] = "hunter2"
    mesh.start("a")
    serve = "import os, sys, socket; s = socket.create_server(('127.0.0.1', int(sys.argv[1])))\n"
    serve += "while True:\n c = s.accept()[0]; c.sendall(repr(dict(os.environ)).encode()); c.close()"
    command = [sys.executable, "-c", serve, "${MESH_PORT_WEB}"]
    mesh.apply(
        web={"command": command, "ports": {"web": "auto"}, "ready": {"tcp": "web"}, "env": {"AT": "${MESH_MEMBER}"}}
    )
    port = mesh.running("web").ports["web"]
    with socket.create_connection(("127.0.0.1", port)) as connection:
        seen = connection.makefile().read()
    for expected in ("'AT': 'a'", "'MESH_PROGRAM': 'web'", "'MESH_INDEX': '0'", "'MESH_EPOCH': '1'"):
        assert expected in seen
    assert "MESHCTL" not in seen and "OPENBLAS" not in seen
    assert mesh.status()["programs"]["web"]["instances"][0]["ports"] == {"web": port}


def test_a_changed_command_or_restart_restarts_replicas_one_at_a_time(mesh, tmp_path):
    events = tmp_path / "events"

    def version(number):
        script = f"""trap 'rm ready; echo down >> {events}; exit' TERM
            sleep 0.3; echo up {number} >> {events}; touch ready; while :; do sleep 1 & wait; done"""
        return {"command": ["sh", "-c", script], "replicas": 2, "ready": {"command": ["test", "-e", "ready"]}}

    mesh.start("a", "b")
    mesh.apply(web=version(1))
    for index in (0, 1):
        mesh.running("web", index=index)
    mesh.apply(web=version(2))
    wait_for(lambda: events.read_text().count("up 2") == 2)
    assert events.read_text().splitlines() == ["up 1", "up 1", "down", "up 2", "down", "up 2"]
    mesh.cli("wait", "web")
    assert mesh.cli("restart", "web") == "restarting web\n"
    mesh.cli("wait", "web")
    assert events.read_text().splitlines()[6:] == ["down", "up 2", "down", "up 2"]
    mesh.cli("stop", "web")
    assert "web is stopped" in mesh.cli("restart", "web", status=1)


def test_a_crash_is_noted_and_the_program_started_again(mesh, ledger, counter):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")
    psutil.Process(ledger.last().pid).kill()
    (note,) = wait_for(lambda: mesh.notes("exited"))
    assert (note.program, note.member) == ("count", "a") and "SIGKILL" in note.text
    mesh.until_process("count:0", lambda process: process.restarts == 1)


def test_programs_outlive_their_agent_and_end_with_agent_stop(mesh, ledger, counter):
    mesh.start("a")
    mesh.apply(count=counter)
    mesh.running("count")
    for number in (signal.SIGKILL, signal.SIGTERM):
        mesh.signal("a", number)
        mesh.start("a")
    assert mesh.pid("count") == ledger.last().pid
    assert len({step.pid for step in ledger.steps()}) == 1

    pid = ledger.last().pid
    mesh.cli("agent", "stop", "--data-dir", mesh.data_dir("a"))
    assert mesh.agents["a"].wait(10) == 0 and not psutil.pid_exists(pid) and not mesh.doc().is_up("a")
    assert not processes_naming(mesh.data_dir("a"))

    mesh.start("a")
    wait_for(lambda: ledger.last().pid != pid)
    ledger.assert_counts_by_one()
