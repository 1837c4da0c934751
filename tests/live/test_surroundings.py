"""What a program is given beyond its command: its secrets, what is hidden from it, and word of a start that fails."""

from tests.support.mesh import wait_for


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
    wait_for(lambda: (mesh.state_dir("b", "web") / "seen").read_text() == f"{secret}-b\n")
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


def test_a_guest_is_started_again_once_its_member_hides_something(mesh, public):
    mesh.add_machine("a")
    (public / "diary").write_text("private")
    mesh.start("a")
    mesh.apply(
        nosy={"command": ["sh", "-c", f"echo $(cat {public}/diary) $(ls ../../../..) >> seen; sleep 300"]},
        other={"command": "sleep 300"},
    )
    pid, seen = mesh.pid("nosy"), mesh.state_dir("a", "nosy") / "seen"
    wait_for(lambda: seen.exists() and seen.read_text())
    mesh.signal("a", 9)
    mesh.start("a", options=["--hide", public])
    mesh.until_process("nosy:0", lambda process: process.pid not in (None, pid) and process.state == "running")
    wait_for(lambda: seen.read_text().count("\n") > 1)
    before, after = seen.read_text().splitlines()
    assert before.startswith("private") and after == "nosy"
    assert str(public) not in str(mesh.doc().members["a"]) + str(mesh.doc().reports["a"])
