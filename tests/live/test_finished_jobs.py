"""A member's past costs the store nothing, and is not forgotten."""

import os
import signal
import tempfile

import pytest

from meshctl.agent.metrics import _gauges
from meshctl.agent.stopping import stop_member
from meshctl.model.members import Leftover
from meshctl.sched.worker.reports import FEW
from tests.support.finished_jobs import has_listed_all, lay_down, names, total, writes_of_a_job
from tests.support.mesh import Mesh, wait_for

JOBS = 20_000
# However loaded the machine is, joining again must not count as the job's writes. The benchmark has the default lease.
POLICY = {"lease": "2m"}


@pytest.fixture
def mesh_in_memory(own_etcd):
    """On a disk, making and deleting so many directories can take minutes."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory, Mesh(own_etcd.url, directory) as mesh:
        yield mesh
        print(mesh.logs())
        assert "Traceback" not in mesh.logs()


@pytest.mark.timeout(900)
def test_with_20000_finished_jobs_it_joins_and_one_more_writes_what_the_first_did(own_etcd, mesh_in_memory):
    etcd, mesh = own_etcd, mesh_in_memory
    mesh.apply(policy=POLICY)
    mesh.start("a")
    first = writes_of_a_job(mesh, "job-1")
    stop_member(mesh.data_dir("a"))
    lay_down(mesh, "a", names(JOBS))
    mesh.spawn("a")
    wait_for(lambda: has_listed_all(mesh, "a"), 120, 0.5)
    later = writes_of_a_job(mesh, "job-2")
    # How many of a process's steps fall into one report is a matter of timing, and figures differ in length.
    assert total(later) < 1.5 * total(first)
    assert max(map(max, later.values())) < 1.5 * max(map(max, first.values()))

    etcd.kill()
    etcd.wipe()
    etcd.start()
    mesh.apply(policy=POLICY, **{"old-19999": {"command": ["true"]}})
    assert not wait_for(lambda: has_listed_all(mesh, "a"), 120, 0.5).copies
    assert len(mesh.call(lambda store: store.read(Leftover)).leftovers) == JOBS + 2
    wait_for(lambda: any("a has state for old-19999" in note.text for note in mesh.notes("unplaced")), 120, 0.5)
    assert not mesh.notes("placed")


def test_all_that_is_known_of_a_finished_job_outlasts_its_place_in_the_report(mesh, tmp_path):
    mesh.start("a", "b")
    for name in "ab":  # so that nothing is repeated for 0.1.0
        stop_member(mesh.data_dir(name))
        lay_down(mesh, name, names(FEW + 1, name), moved_to="c", in_keeper=True)
    mesh.start("a", "b")
    script = "echo on $MESH_MEMBER; head -c 3000000 /dev/urandom > blob; exit 7"
    mesh.cli("cordon", "b")
    mesh.apply(job={"command": ["sh", "-c", script], "kind": "job", "max_restarts": 1})
    assert "has failed" in mesh.cli("wait", "job", "--for", "done", status=1)
    mesh.cli("uncordon", "b")

    def at_rest():
        return mesh.until(lambda doc: not any(each.copies for each in doc.reports.values()) and not doc.moves)

    at_rest()
    wait_for(lambda: not list(mesh.directory.glob("?/keeper/*.json")))
    (shown,) = mesh.status()["programs"]["job"]["instances"]
    assert [shown[key] for key in ("state", "exit_code", "restarts")] == ["failed", 7, 1]
    assert shown["reason"] == "exited with status 7"
    why = 'exited with status 7, with the last line "on a"'
    assert [note.text for note in mesh.notes("exited") if "started again" not in note.text] == [
        f"job:0 on a: {why}; it is tried on another member, if one can take it",
        "job has failed, and is not tried on another member: b: cordoned",
    ]
    mesh.until(lambda doc: (use := doc.instances["job:0"].last_use) and use.disk >= 3_000_000)

    mesh.cli("move", "job", "b", "--wait")
    assert at_rest().copies_of("job:0").keys() == {"a"}
    assert mesh.run("logs", "job") == "on a\n" * 2
    mesh.cli("state", "get", "job", tmp_path / "out")
    assert os.path.getsize(tmp_path / "out" / "blob") == 3_000_000

    mesh.signal("b", signal.SIGKILL)
    mesh.until(lambda doc: not doc.is_up("b"))
    assert "starts on the copy from epoch 1 on a" in mesh.cli("recover", "job", "--yes")
    mesh.start("b")
    mesh.until(lambda doc: doc.instances["job:0"].has_state and "b" in doc.copies_of("job:0"))

    mesh.cli("sched", "set", "keep_copies_for=0s")
    mesh.cli("rm", "job")
    mesh.until(lambda doc: "job" not in doc.programs and not doc.copies_of("job:0"))
    assert not list(mesh.directory.glob("?/instances/job/*"))


@pytest.mark.parametrize("giving_up", [("recover", "job"), ("member", "forget", "b")])
def test_a_done_job_stays_done_while_its_member_is_off_and_runs_again_once_that_is_given_up(mesh, giving_up):
    mesh.start("a", "b")
    job = {"command": ["sh", "-c", "echo $MESH_MEMBER > result"], "kind": "job"}
    mesh.apply(on="b", job=job)
    mesh.apply(each=job | {"replicas": "all", "require": ["name=b"]})
    for name in ("job", "each"):
        mesh.cli("wait", name, "--for", "done")
    mesh.signal("b", signal.SIGTERM)
    doc = mesh.until(lambda doc: not doc.is_up("b"))

    (shown,) = mesh.status()["programs"]["job"]["instances"]
    assert [shown[key] for key in ("state", "exit_code", "reason")] == ["done", 0, "b is down"]
    for name in ("job", "each"):
        mesh.cli("wait", name, "--for", "done", "--timeout", "1s")
    (states,) = (each for each in _gauges(doc) if each.name == "meshctl_instance_state")
    assert {sample.labels["state"] for sample in states.samples} == {"done"}

    assert "the job had ended, and runs again" in mesh.cli(*giving_up, "--yes")
    mesh.cli("wait", "job", "--for", "done", "--timeout", "30s")
    assert (mesh.state_dir("a", "job") / "result").read_text() == "a\n"


@pytest.mark.parametrize("others", ["have ended", "still run"])
def test_a_gang_runs_again_when_the_results_of_one_rank_are_given_up(mesh, tmp_path, others):
    mesh.start("a", "b")
    hold = tmp_path / "ranks.hold"
    if others == "still run":
        hold.touch()
    script = f"while [ $MESH_MEMBER = a -a -e {hold} ]; do sleep 0.05; done; touch result"
    mesh.apply(gang={"command": ["sh", "-c", script], "kind": "job", "lockstep": True, "group_size": 2})
    doc = mesh.until(lambda doc: any(each.part and each.part.ending for each in doc.held_by("b").values()))
    (lost,) = doc.held_by("b").values()
    if others == "have ended":
        mesh.cli("wait", "gang", "--for", "done")
    mesh.start("c")
    mesh.cli("sched", "pause")
    mesh.signal("b", signal.SIGTERM)
    mesh.until(lambda doc: not doc.is_up("b"))
    mesh.cli("recover", lost.ident, "--yes")
    hold.unlink(missing_ok=True)
    mesh.cli("sched", "resume")
    mesh.cli("wait", "gang", "--for", "done", "--timeout", "30s")
    assert (mesh.state_dir("c", "gang", lost.index) / "result").exists()
