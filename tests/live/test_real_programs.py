"""Real programs, between members that differ in data path and uids, and cannot see each other's directories."""

import ensurepip
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.support.mesh import wait_for
from tests.support.postgres import Inserter, postgres_spec

PYTHON = "/usr/bin/python3"  # every user may run this one
TEN_MOVES = ["ab", "ba"] * 5
COUNTER = """
import os, signal
def main():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    with open("counts", "a+", buffering=1) as file:
        file.seek(0)
        count = len(file.readlines())
        while not signal.sigtimedwait([signal.SIGTERM], 0.01):
            print(count := count + 1, os.environ["MESH_EPOCH"], file=file)
"""


@pytest.fixture
def differing(mesh):
    if not os.path.exists(PYTHON):
        pytest.skip(f"there is no {PYTHON}")
    mesh.add_machine("a", accounts={"guest": 2001, "other": 2002})
    mesh.add_machine("b", accounts={"guest": 2002, "other": 2001})
    mesh.start("a", "b")
    return mesh


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def findings(mesh):
    return mesh.cli("doctor", "--json", status=1)  # it objects to machines that listen on loopback


def test_postgresql_under_a_writing_client_loses_no_row_in_ten_moves(differing, port):
    differing.apply(on="a", db=postgres_spec(port) | {"user": "guest", "state_path": "/var/lib/guest-db"})
    differing.running("db")
    with Inserter(port) as client:
        for _, target in TEN_MOVES:
            before = len(client.acknowledged)
            wait_for(lambda before=before: len(client.acknowledged) > before)
            assert "new path" not in differing.cli("move", "db", target, "--wait")
    assert not client.missing() and not differing.notes("exited", "move_failed")
    assert {path.lstat().st_uid for path in differing.state_dir("b", "db").rglob("*")} == {2002}
    assert not os.path.exists("/var/lib/guest-db")


def test_a_virtualenvs_console_script_needs_state_path_and_then_takes_ten_moves(differing, public):
    pip = shutil.copy(next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")), public)
    with zipfile.ZipFile(wheel := public / "counter-1-py3-none-any.whl", "w") as archive:
        archive.writestr("counter.py", COUNTER)
        archive.writestr("counter-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: counter\nVersion: 1\n")
        archive.writestr("counter-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("counter-1.dist-info/entry_points.txt", "[console_scripts]\ncount = counter:main\n")
        archive.writestr("counter-1.dist-info/RECORD", "")
    install = f"{PYTHON} -m venv --without-pip venv && venv/bin/python {pip}/pip install -q --no-index {wheel}"
    spec = {
        "command": ["sh", "-c", f"[ -e venv ] || {{ {install}; }}; exec venv/bin/count"],
        "ready": {"command": ["grep", "-q", " ${MESH_EPOCH}$", "counts"]},
        "ready_timeout": "2m",
        "user": "guest",
    }
    differing.apply(on="a", bare=spec, fixed=spec | {"state_path": "/srv/counter"})
    differing.running("bare")
    refusal = differing.cli("move", "bare", "b", "--wait", status=1)
    assert "exited with status 127" in refusal and "if it stores that path, set state_path" in refusal
    assert "bare: a move changes the path of the state" in findings(differing)
    differing.cli("rm", "bare")
    differing.running("fixed")
    for _, target in TEN_MOVES:
        differing.cli("move", "fixed", target, "--wait")
    counts, epochs = zip(*map(str.split, lines(differing.state_dir("a", "fixed") / "counts")[:-1]), strict=True)
    assert list(map(int, counts)) == list(range(1, len(counts) + 1)) and len(set(epochs)) >= 10
    assert "a move changes the path" not in findings(differing)


def test_a_parent_with_a_busy_child_loses_no_task_in_ten_moves(differing, public):
    def tasks(member, program, kind):
        return lines(differing.state_dir(member, program) / kind)

    def move_in_a_task(program, source, target):
        before = tasks(source, program, "taken")
        wait_for(lambda: tasks(source, program, "taken") != before)
        assert "its state has a new path" in differing.cli("move", program, target, "--wait")

    def lost(program):
        differing.cli("stop", program)
        differing.until(lambda doc: not doc.instances[f"{program}:0"].active)
        return set(tasks("a", program, "taken")) - set(tasks("a", program, "done"))

    script = shutil.copy(Path(__file__).parents[1] / "support" / "task_queue.py", public)
    spec = {"command": [PYTHON, "-S", script], "ready": {"command": ["test", "-e", "taken"]}, "user": "guest"}
    differing.apply(on="a", main=spec | {"stop_scope": "main"}, tree=spec)
    for program, moves in (("main", TEN_MOVES), ("tree", TEN_MOVES[:2])):
        differing.running(program)
        for source, target in moves:
            move_in_a_task(program, source, target)
    assert not lost("main") and len(tasks("a", "main", "done")) >= 10
    assert lost("tree")
