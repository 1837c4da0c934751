"""A folder in, results out."""

import json
import os
import shutil
import signal
import subprocess
import tomllib

import pytest

from meshctl.transfer.bundles.folder import Folder
from tests.support.folders import names_in, write
from tests.support.mesh import MESHCTL, wait_for
from tests.support.wheels import write_wheel

SETUP = 'sh -c "python3 -m venv $MESH_SETUP_DIR && pip install -r requirements.txt"'
# It goes on until it is on c, and keeps its count in the state.
FIT = """
import json, os, pathlib, time, model
path, member = pathlib.Path("checkpoint.json"), os.environ["MESH_MEMBER"]
seen = json.loads(path.read_text()) if path.exists() else []
path.with_suffix(".new").write_text(json.dumps([*seen, member]))
path.with_suffix(".new").replace(path)
print("fitting on", member, flush=True)
while member != "c":
    time.sleep(1)
pathlib.Path("result.txt").write_text(f"{model.ANSWER} from {len(open('data/points').read())} points")
"""


def bundles_on(mesh, member):
    return names_in(mesh.data_dir(member) / "bundles" / "manifests")


def setups_on(mesh, member):
    return [path.name for path in mesh.data_dir(member).glob("setups/*")]


def test_from_a_laptop_through_two_moves_to_a_member_that_is_switched_off(mesh, tmp_path):
    for uid, name in enumerate("abc", 4001):
        mesh.add_machine(name, accounts={"guest": uid})
    mesh.start("a")
    project = write(tmp_path / "project", data__points="x" * 1000, **{"fit.py": FIT})
    wheel = write_wheel(project / "wheels", "model", "1.0", "ANSWER = 42")
    write(project, **{"requirements.txt": f"--no-index\n./wheels/{wheel.name}\n", ".gitignore": "secret\n"}, secret="")
    line = ["run", "fit", "--dir", ".", "--setup", SETUP, "--out", "results", "--follow", "--", "python", "fit.py"]
    with subprocess.Popen([*MESHCTL, *line], cwd=project, env=mesh.env, stdout=subprocess.PIPE, text=True) as run:
        try:
            mesh.until(lambda doc: doc.held_by("a"))
            mesh.start("b", "c")
            for source, target in ("ab", "bc"):
                log = mesh.data_dir(source) / "logs" / "fit:0.log"
                wait_for(lambda log=log: log.exists() and "fitting" in log.read_text(), 200)
                mesh.cli("move", "fit", target, "--wait")
            said = run.communicate(timeout=60)[0]
        finally:
            run.kill()
    assert run.returncode == 0 and said.count("Successfully installed model-1.0") == 3
    assert [each for each in said.splitlines() if "fitting" in each] == [f"fitting on {name}" for name in "abc"]
    assert names_in(project / "results") == ["checkpoint.json", "result.txt"]
    assert not (mesh.state_dir("c", "fit") / "secret").exists()

    mesh.until(lambda doc: doc.instances["fit:0"].synced)
    mesh.reboot("c")
    mesh.cli("state", "get", "fit", tmp_path / "again", "--changed")
    assert (tmp_path / "again" / "result.txt").read_text() == "42 from 1000 points"
    assert json.loads((tmp_path / "again" / "checkpoint.json").read_text()) == ["a", "b", "c"]
    (job,) = mesh.status()["programs"]["fit"]["instances"]
    assert job["state"] == "done" and job["run_s"] > 1 and job["cpu_s"] > 0 and job["peak_mem"] > 1 << 20
    assert "CPU time" in mesh.cli("status", "fit")


def test_an_edit_sends_itself_and_only_what_the_setup_names_runs_that_again(mesh, tmp_path):
    mesh.start("a")
    project = write(tmp_path / "project", needs="one", job="echo first; cat $MESH_SETUP_DIR/got > out", stale="")
    (project / "data").write_bytes(os.urandom(3 << 20))
    setup = 'sh -c "echo setting up; cp needs $MESH_SETUP_DIR/got"'
    line = ["run", "j", "--dir", project, "--setup", setup, "--out", project / "results", "--follow", "--", "sh", "job"]
    assert "(3 MiB sent)\nsetting up\nfirst\nj is done\n" in mesh.run(*line).replace("3.0 ", "3 ")

    write(project, job="echo second; cat $MESH_SETUP_DIR/got needs > out").joinpath("stale").unlink()
    assert " B sent)\nsecond\nj is done\n" in mesh.run(*line)
    assert names_in(project / "results") == ["out"] and (project / "results" / "out").read_text() == "oneone"
    assert names_in(mesh.state_dir("a", "j")) == [".meshctl-files", "data", "job", "needs", "out"]

    write(project, needs="two")
    assert "setting up\nsecond\n" in mesh.run(*line)
    assert (project / "results" / "out").read_text() == "twotwo"


def test_a_mesh_that_is_busy_takes_the_folder_and_a_start_on_empty_state_has_it_again(mesh, tmp_path):
    mesh.start("a", "c")
    mesh.start("b", "d", options=["--owned"])
    for name in "abcd":
        mesh.cli("owner", "busy", "--member", name)
    project = write(tmp_path / "project", job="test $MESH_MEMBER = d || exec sleep 600; cp job out")
    mesh.cli("run", "j", "--dir", project, "--on-loss=replace", "--set=standbys=0", "--", "sh", "job")
    shutil.rmtree(project)
    assert [name for name in "abcd" if bundles_on(mesh, name)] == ["a", "c"]

    mesh.signal("a", signal.SIGKILL)
    mesh.cli("owner", "auto", "--member", "b")
    mesh.running("j", on="b")
    mesh.cli("owner", "auto", "--member", "d")
    mesh.signal("b", signal.SIGKILL)
    mesh.cli("wait", "j", "--for=done", "--timeout=60s")
    assert names_in(mesh.state_dir("d", "j")) == [".meshctl-files", "job", "out"]


def test_apply_updates_a_service_only_once_its_setup_has_worked_and_export_round_trips(mesh, tmp_path):
    mesh.start("a", "b")
    app = write(tmp_path / "site" / "app", serve="cat page >> seen; exec sleep 600", page="1", check="true")
    (file := tmp_path / "site" / "mesh.toml").write_text(
        '[programs.web]\ncommand = "sh serve"\nfiles = "app"\nsetup = "sh check"\npin = "a"\n'
    )
    mesh.cli("apply", file)
    seen, first = mesh.state_dir("a", "web") / "seen", mesh.pid("web")
    wait_for(lambda: seen.exists() and seen.read_text() == "1")
    assert mesh.cli("apply", file) == "nothing to change\n"

    write(app, page="2", check="echo no such package; exit 3")
    assert "with a restart" in mesh.cli("apply", file)
    wait_for(lambda: 'status 3, with the last line "no such package"' in reason(mesh), every_s=0.2)
    assert mesh.pid("web") == first and seen.read_text() == "1"

    write(app, check="true")
    mesh.cli("apply", file)
    wait_for(lambda: seen.read_text() == "12")
    (exported := tmp_path / "exported.toml").write_text(mesh.run("export"))
    assert mesh.cli("apply", exported) == "nothing to change\n"

    bundle = tomllib.loads(exported.read_text())["programs"]["web"]["files"]
    mesh.cli("run", "twin", "--dir", bundle, "--out", tmp_path / "out", "--", "cp", "page", "copy")
    assert (tmp_path / "out" / "copy").read_text() == "2"
    assert "give their folder" in mesh.cli("run", "none", "--dir", "sha256:" + "0" * 64, "--", "true", status=2)

    mesh.cli("sched", "set", "keep_copies_for=1s")
    wait_for(lambda: all(bundles_on(mesh, name) == [bundle.removeprefix("sha256:")] for name in "ab"))
    assert len(setups_on(mesh, "a")) == 1
    mesh.cli("rm", "web", "twin")
    wait_for(lambda: not any(setups_on(mesh, n) or names_in(mesh.data_dir(n) / "bundles" / "files") for n in "ab"))


def reason(mesh):
    return mesh.status()["programs"]["web"]["instances"][0]["reason"] or ""


def test_a_setup_that_fails_on_the_target_stops_nothing_and_one_that_fails_everywhere_fails_its_job(mesh, tmp_path):
    mesh.start("a")
    setup = 'sh -c "echo no compiler on $MESH_MEMBER; test $MESH_MEMBER = a"'
    mesh.cli("run", "s", "--service", "--wait", "--setup", setup, "--", "sleep", "600")
    pid = mesh.pid("s")
    mesh.start("b")
    assert "no compiler on b" in mesh.cli("move", "s", "b", "--wait", status=1)
    assert mesh.pid("s") == pid

    said = mesh.run("run", "j", "--setup", 'sh -c "echo broken; exit 4"', "--follow", "--", "true", status=1)
    assert "broken\n" in said and "its setup has failed: exited with status 4" in said


def test_a_setup_is_its_users_is_within_its_limits_and_is_seen_through_hide(mesh, tmp_path):
    mesh.add_machine("a", accounts={"guest": 4001})
    mesh.start("a", options=["--hide", "/opt"])
    tool = """mkdir $MESH_SETUP_DIR/bin; printf '#!/bin/sh\\necho %s > who' $(id -u) > $MESH_SETUP_DIR/bin/tool
    chmod +x $MESH_SETUP_DIR/bin/tool"""
    project = write(tmp_path / "project", install=tool)
    mesh.cli("run", "j", "--user=guest", "--dir", project, "--setup", "sh install", "--wait", "--", "tool")
    state = mesh.state_dir("a", "j")
    assert (state / "who").read_text() == "4001\n" and (state / "install").stat().st_uid == 4001

    greedy = 'sh -c "head -c 400m /dev/zero | tail; sleep 20"'
    assert "out of memory" in mesh.cli(
        "run", "k", "--set=mem_limit=50MiB", "--setup", greedy, "--wait", "--", "true", status=1
    )


def test_each_rank_of_a_gang_has_the_folder_and_gives_its_results(mesh, tmp_path):
    mesh.start("a", "b")
    project = write(tmp_path / "project", job="echo $RANK > rank", results__old="")
    mesh.cli(
        "run", "g", "--group-size=2", "--dir", project, "--setup=true", "--out", project / "results", "--", "sh", "job"
    )
    assert names_in(project / "results") == ["0", "0/rank", "1", "1/rank", "old"]
    assert (project / "results" / "1" / "rank").read_text() == "1\n"


@pytest.mark.parametrize("part", ["files", "manifests"])
def test_a_damaged_bundle_is_never_used_and_is_fetched_again(mesh, tmp_path, part):
    mesh.start("a", "b")
    line = ["--pin=a", "--dir", write(tmp_path / "project", job="echo sound > out"), "--wait", "--", "sh", "job"]
    mesh.cli("run", "first", *line)
    mesh.cli("run", "second", "--stopped", *[each for each in line if each != "--wait"])
    for path in (mesh.data_dir("a") / "bundles" / part).iterdir():
        path.write_bytes(path.read_bytes().upper())
    mesh.cli("start", "second")
    mesh.cli("wait", "second", "--for=done", "--timeout=60s")
    assert (mesh.state_dir("a", "second") / "out").read_text() == "sound\n"


def test_an_upload_that_is_cut_leaves_no_job_and_its_repetition_sends_the_rest(mesh, tmp_path, monkeypatch):
    mesh.start("a")
    project, whole = write(tmp_path / "project", z="last"), Folder.chunks
    (project / "big").write_bytes(os.urandom(33 << 20))
    line = ["run", "j", "--dir", project, "--wait", "--json", "--", "test", "-s", "big"]

    def edited_meanwhile(folder, digest):
        write(project, z="edited")
        return whole(folder, digest)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "chunks", edited_meanwhile)
        assert "changed while it was being sent" in mesh.cli(*line, status=1)
    assert not mesh.doc().programs and not bundles_on(mesh, "a")
    assert json.loads(mesh.cli(*line))["sent_bytes"] < 1000
