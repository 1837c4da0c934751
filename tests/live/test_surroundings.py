"""What a program is given beyond its command: how it is stopped, its secrets, and word of a start that fails."""

import sys
from pathlib import Path

from tests.support.mesh import wait_for

TASK_QUEUE = {
    "command": [sys.executable, "-S", str(Path(__file__).parents[1] / "support" / "task_queue.py")],
    "ready": {"command": ["test", "-e", "taken"]},
}


def test_a_parent_with_a_busy_child_loses_no_task_in_ten_moves(mesh):
    def tasks(member, program, kind):
        path = mesh.state_dir(member, program) / kind
        return path.read_text().split() if path.exists() else []

    def move_in_a_task(program, source, target):
        before = tasks(source, program, "taken")
        wait_for(lambda: tasks(source, program, "taken") != before)
        mesh.cli("move", program, target, "--wait")

    def lost(program):
        mesh.cli("stop", program)
        mesh.until(lambda doc: not doc.instances[f"{program}:0"].active)
        return set(tasks("a", program, "taken")) - set(tasks("a", program, "done"))

    mesh.start("a", "b")
    mesh.apply(on="a", main=TASK_QUEUE | {"stop_scope": "main"}, tree=TASK_QUEUE)
    for program, round_trips in (("main", 5), ("tree", 1)):
        mesh.running(program)
        for source, target in ["ab", "ba"] * round_trips:
            move_in_a_task(program, source, target)
    assert not lost("main") and len(tasks("a", "main", "done")) >= 10
    assert lost("tree")


def test_a_secret_stays_out_of_the_store_and_a_target_without_it_stops_nothing(mesh, tmp_path):
    secret, script = "hunter2-secret", 'echo "$PASSWORD" > seen; exec sleep 300'
    (tmp_path / "a.env").write_text(f"PASSWORD={secret}-a")
    mesh.start("a", "b")
    spec = {"command": ["sh", "-c", script], "env_file": f"{tmp_path}/${{MESH_MEMBER}}.env"}
    mesh.apply(on="a", web=spec | {"before_stop": ["sh", "-c", 'echo "wrong: $PASSWORD"; test -e agreed']})
    pid = mesh.pid("web")
    refusal = mesh.cli("move", "web", "b", "--wait", status=1)
    assert f"web cannot run on b: cannot read env_file '{tmp_path}/b.env': No such file" in refusal
    (tmp_path / "b.env").write_text(f"PASSWORD={secret}-b")
    assert "wrong: (hidden)" in mesh.cli("move", "web", "b", "--wait", status=1)
    assert mesh.pid("web") == pid
    (mesh.state_dir("a", "web") / "agreed").touch()
    mesh.cli("move", "web", "b", "--wait")
    assert (mesh.state_dir("b", "web") / "seen").read_text() == f"{secret}-b\n"
    stored = [entry.raw for entry in mesh.doc().entries.values()]
    assert secret not in f"{stored} {mesh.notes()} {mesh.run('export')} {mesh.logs()}"


def test_the_notes_of_a_failed_start_have_its_last_line_of_output(mesh):
    script = '[ $MESH_MEMBER = a ] || { echo starting; echo "FATAL: wrong ownership" >&2; exit 1; }; exec sleep 300'
    mesh.start("a", "b")
    mesh.apply(on="a", db={"command": ["sh", "-c", script], "ready": {"command": "test ${MESH_MEMBER} = a"}})
    mesh.running("db")
    said = 'exited with status 1, with the last line "FATAL: wrong ownership"'
    assert f"db did not become ready on b ({said})" in mesh.cli("move", "db", "b", "--wait", status=1)
    assert wait_for(lambda: mesh.notes("exited"))[0].text == f"db:0 on b: {said}; it is started again"
