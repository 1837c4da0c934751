"""What only a real process shows: imports, signals, pipes, locales, and real agents."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from meshctl.cli.demo.ledger import check_ledger
from meshctl.model.errors import MeshError
from meshctl.model.notes import Note
from tests.client.seeding import seed

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@contextmanager
def started(*arguments, **env):
    with subprocess.Popen([sys.executable, "-m", "meshctl", *map(str, arguments)], env=os.environ | env, **PIPES) as it:
        try:
            yield it
        finally:
            it.terminate()


def finished(process):
    out, err = process.communicate(timeout=120)
    return process.returncode, out, err


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["status"], {"numpy", "cryptography", "grpc", "rich"}), (["agent", "--listen", "x"], {"rich", "meshctl.client"})],
)
def test_a_command_loads_only_what_it_needs(store, arguments, unwanted):
    code = "import sys; from meshctl.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", code, *arguments], check=True, **PIPES).stdout.split())
    assert f"meshctl.cli.{arguments[0]}" in loaded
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


def left_behind(directory):
    running = [each.info for each in psutil.process_iter(["cmdline"]) if str(directory) in str(each.info["cmdline"])]
    return running + list(directory.iterdir())


@pytest.fixture
def scratch(store, tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def test_the_demo(scratch):
    with started("demo", TMPDIR=str(scratch)) as demo:
        status, out, err = finished(demo)
    assert (status, err) == (0, "")
    for part in ("bob is busy", "moved from bob to cyd", "takes over the move", "moved from cyd to bob", "No count"):
        assert part in out
        out = out.partition(part)[2]
    assert not left_behind(scratch)


def test_an_interrupted_demo_cleans_up(scratch):
    with started("demo", TMPDIR=str(scratch)) as demo:
        assert any(line.startswith("3.") for line in demo.stdout)
        demo.send_signal(signal.SIGINT)
        assert finished(demo)[::2] == (130, "")
    assert not left_behind(scratch)


@pytest.mark.parametrize("ledger", ["1 a 1\n3 b 2\n", "1 a 1\n1 b 2\n", "1 a 1\n2 b 2\n3 a 1\n", "1 a 1\n", ""])
def test_the_demos_check_can_fail(ledger):
    with pytest.raises(MeshError, match="the ledger is wrong"):
        check_ledger(ledger, ["a", "b"])
