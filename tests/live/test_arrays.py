"""Arrays, and what keeps a sweep going: another try elsewhere, time limits, and preemption."""

import json

from tests.support.folders import names_in, write
from tests.support.mesh import wait_for


def states(mesh):
    return {name: each["instances"][0]["state"] for name, each in mesh.status()["programs"].items()}


def test_an_array_goes_by_its_name_and_keeps_only_its_results(mesh, tmp_path):
    mesh.start("a", "b")
    turns = tmp_path / "turns"
    job = f"""echo + >> {turns}; echo task $MESH_TASK; sleep 0.2; echo - >> {turns}
    test $MESH_TASK != 4 -o -e {tmp_path}/mended && cat data/set > out/$MESH_TASK"""
    project = write(tmp_path / "project", job=job, data__set="given", out__README="")
    line = ["run", "sweep", "--array=1-6", "--at-once=2", "--max-restarts=0", "--dir", project]
    said = mesh.run(*line, "--follow", "--out", tmp_path / "results", "--", "sh", "job", status=1)
    assert "1 of the 6 tasks have failed: 4" in said and all(f"| task {n}\n" in said for n in range(1, 7))
    marks = turns.read_text().split()
    assert max(marks[:n].count("+") - marks[:n].count("-") for n in range(len(marks))) <= 2
    assert names_in(tmp_path / "results" / "5") == ["out", "out/5"] and not names_in(tmp_path / "results" / "4")
    (row,) = [row for row in mesh.cli("status").splitlines() if "sweep" in row]
    assert "6 tasks: 5 done, 1 failed; failed: 4 (exit code 1)" in row
    assert mesh.doc().programs["sweep.1"].spec.cpu == 1
    assert [row.split("| ")[1] for row in mesh.run("logs", "sweep").splitlines()] == [f"task {n}" for n in "1234456"]

    holder = mesh.doc().instances["sweep.5:0"].holder
    wait_for(lambda: names_in(mesh.state_dir(holder, "sweep.5")) == [".meshctl-files", "out", "out/5"])
    (tmp_path / "mended").touch()
    mesh.cli("start", "sweep")
    mesh.cli("wait", "sweep", "sweep.1", "--for=done")
    assert turns.read_text().count("+") == 8

    mesh.until(lambda doc: all(each.synced for each in doc.instances.values()))
    mesh.cli("agent", "stop", "--data-dir", mesh.data_dir(holder))
    mesh.cli("state", "get", "sweep", tmp_path / "all", "--changed")
    assert [path.read_text() for path in (tmp_path / "all").glob("*/out/*")] == ["given"] * 6

    (exported := tmp_path / "mesh.toml").write_text(mesh.run("export"))
    assert 'array = "1-6"' in exported.read_text() and mesh.cli("apply", exported) == "nothing to change\n"
    assert "no program 'swep'" in mesh.cli("rm", "sweep", "swep", status=2) and len(states(mesh)) == 6
    mesh.cli("rm", "sweep")
    assert not states(mesh)


def test_an_array_that_is_stopped_goes_on_without_repeating_what_is_done(mesh, tmp_path):
    mesh.start("a")
    runs, job = tmp_path / "runs", "echo $MESH_TASK >> $0/runs; test $MESH_TASK = 0 -o -e $0/go || sleep 600"
    line = ["run", "sweep", "--at-once=1", "--", "sh", "-c", job, tmp_path]
    mesh.cli(line[0], "--array=0-2", *line[1:])
    wait_for(lambda: runs.exists() and runs.read_text() == "0\n1\n")
    assert "sweep.1 is running" in mesh.cli(line[0], "--array=0-2", *line[1:], status=1)
    assert "(1 task)" in mesh.cli(line[0], "--array=0-3", *line[1:])
    mesh.cli("stop", "sweep")
    wait_for(lambda: list(states(mesh).values()) == ["done", "stopped", "stopped", "stopped"])
    assert "not tasks 2-3 (2: it has not started)" in mesh.cli("state", "get", "sweep", tmp_path / "part", status=1)
    assert names_in(tmp_path / "part") == ["0", "1"]
    (tmp_path / "go").touch()
    mesh.cli("start", "sweep")
    assert len(json.loads(mesh.cli("wait", "sweep", "--for=done", "--json"))["instances"]) == 4
    assert runs.read_text().split() == ["0", "1", "1", "2", "3"]


def test_jobs_that_fail_on_one_member_succeed_on_another_and_it_then_gets_none(mesh):
    mesh.start("bad")
    for name in (names := [f"j{n}" for n in range(3)]):
        job = "echo $MESH_MEMBER >> tried; test $MESH_MEMBER = good"
        mesh.cli("run", name, "--stopped", "--max-restarts=0", "--", "sh", "-c", job)
    mesh.until(lambda doc: len(doc.held_by("bad")) == 3)
    mesh.start("good")
    mesh.cli("start", *names)
    mesh.cli("wait", *names, "--for=done", "--timeout=60s")
    assert all((mesh.state_dir("good", name) / "tried").read_text() == "bad\ngood\n" for name in names)
    wait_for(lambda: any("bad gets no job for 10m" in note.text for note in mesh.notes("warning")))

    mesh.cli("run", "later", "--pin=bad", "--", "true")
    wait_for(lambda: "bad: jobs keep failing there" in mesh.doc().why("later"))
    assert mesh.status()["members"]["bad"]["shunned"]
    mesh.cli("uncordon", "bad")
    mesh.cli("wait", "later", "--for=done", "--timeout=60s")


def test_a_time_limit_counts_the_time_on_every_member(mesh):
    mesh.start("a")
    mesh.cli("run", "j", "--time=1h", "--", "sleep", "600")
    mesh.running("j")
    mesh.start("b")
    mesh.cli("move", "j", "b", "--wait")
    on_a = mesh.doc().instances["j:0"].spent.run_s
    mesh.cli("stop", "j")
    doc = mesh.until(lambda doc: not doc.instances["j:0"].active)
    assert 0 < on_a < doc.instances["j:0"].spent.run_s

    said = mesh.cli("run", "k", "--time=0.5s", "--wait", "--", "sh", "-c", "trap 'exit 0' TERM; sleep 600", status=1)
    assert "its time_limit of 0.5 s" in said and not mesh.doc().instances["k:0"].moves


def test_a_preempted_job_goes_on_with_its_state(mesh, tmp_path):
    mesh.apply(policy={"preempt": True})
    mesh.start("a")
    job = f"echo run >> runs; test -e {tmp_path}/urgent-ran || sleep 600"
    mesh.cli("run", "low", "--port=p=29871", "--", "sh", "-c", job)
    wait_for((mesh.state_dir("a", "low") / "runs").exists)
    mesh.cli("run", "urgent", "--priority=1", "--port=p=29871", "--wait", "--", "touch", tmp_path / "urgent-ran")
    mesh.cli("wait", "low", "--for=done", "--timeout=60s")
    assert (mesh.state_dir("a", "low") / "runs").read_text() == "run\nrun\n"
    assert [note.program for note in mesh.notes("preempted")] == ["low"]
