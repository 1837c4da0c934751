"""What only a real process shows: imports, signals, pipes, locales, and real agents."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from meshctl.model.notes import Note
from tests.cli.spawning import PIPES, finished, started
from tests.support.mesh import wait_for
from tests.support.seeding import seed


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["status"], {"numpy", "cryptography", "grpc", "rich"}), (["agent", "--listen", "x"], {"rich", "meshctl.client"})],
)
def test_a_command_loads_only_what_it_needs(store, arguments, unwanted):
    code = "import sys; from meshctl.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", code, *arguments], check=True, **PIPES).stdout.split())
    assert {f"meshctl.cli.commands.{arguments[0]}", f"meshctl.cli.{arguments[0]}.command"} & set(loaded)
    assert not loaded & unwanted


def test_followers_exit_3_when_the_store_is_down_at_the_start(store):
    with socket.socket() as refusing, ExitStack() as stack:
        refusing.bind(("127.0.0.1", 0))
        url = f"etcd://127.0.0.1:{refusing.getsockname()[1]}"
        lines = ["notes -f", "wait web", "move web a --wait", "drain a --wait"]
        for process in [stack.enter_context(started(*line.split(), "--store", url)) for line in lines]:
            status, out, err = finished(process)
            assert (status, out, err.count("\n")) == (3, "", 1), err


def test_following_copes_with_ascii_and_ends_quietly(store):
    seed(store, notes=[Note("placed", "café", seq=1)])
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with started("notes", "-f", **ascii_only) as interrupted, started("notes", "-f") as piped:
        assert interrupted.stdout.readline().endswith("caf\\xe9\n")
        interrupted.send_signal(signal.SIGINT)
        assert finished(interrupted) == (130, "", "")
        piped.stdout.readline()
        piped.stdout.close()
        seed(store, notes=[Note("placed", "more", seq=2)])
        assert (piped.wait(60), piped.stderr.read()) == (141, "")


def test_closed_streams_are_no_error(store):
    ran = subprocess.run(["sh", "-c", '"$0" -m meshctl apply - <&- >&-', sys.executable], **PIPES)
    assert (ran.returncode, "names no program" in ran.stderr) == (0, True)


@pytest.fixture
def agents(cli, tmp_path):
    cli.ok("sched", "set", "owner_cpu=1", "owner_psi=1", "tick=100ms", "hold=1h")
    with ExitStack() as stack:
        for name in "ab":
            options = ["--name", name, "--data-dir", tmp_path / name, "--label", f"room={name}"]
            agent = stack.enter_context(started("agent", *options))
            stack.callback(cli.ok, "agent", "stop", "--data-dir", tmp_path / name)
            assert any("joined" in line for line in agent.stderr)
        # Until then a member is passed over for its silence, whatever else holds of it.
        wait_for(lambda: all(each["sensors"]["free_disk"] for each in cli.json("status")["members"].values()))
        yield


def test_waiting_on_real_agents(cli, agents):
    cli.ok("cordon", "b")
    service = {"command": ["sleep", "120"], "ready": {"command": ["true"]}}
    job = {"kind": "job", "max_restarts": 0}
    programs = {"web": service, "good": job | {"command": ["true"]}, "bad": job | {"command": ["false"]}}
    cli.apply(json.dumps({"programs": programs}))
    assert cli.json("wait", "web", "--timeout", "60s")["instances"][0]["member"] == "a"
    cli.ok("wait", "good", "--for", "done", "--timeout", "60s")
    failed = cli("wait", "bad", "--for", "done", "--timeout", "60s")
    assert (failed.status, "bad:0 has failed" in failed.err) == (1, True)

    refused = cli("move", "web", "b", "--wait")
    assert (refused.status, "cordoned" in refused.err, cli.json("status")["requests"]) == (1, True, [])
    cli.ok("uncordon", "b")
    assert "web moved from a to b" in cli.ok("move", "web", "b", "--wait")

    assert cli.ok("drain", "b", "--wait").endswith("b is drained\n")
    (web,) = cli.json("status")["programs"]["web"]["instances"]
    assert web["member"] == "a"
