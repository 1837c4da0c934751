"""Jobs that finish, with the example from the manual."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.mesh import wait_for

FIT = Path(__file__).parents[2] / "docs" / "examples" / "fit.py"


def test_a_job_moved_twice_ends_as_if_undisturbed_and_never_runs_again(mesh, tmp_path):
    starts = tmp_path / "starts"
    # It dawdles on a and b, so that it cannot finish before its second move.
    script = f'echo $MESH_MEMBER >> {starts}; [ $MESH_MEMBER = c ] || slow="--pause 2"; exec "$@" $slow'
    ready = 'ready={ command = ["test", "-e", "checkpoint.json"] }'
    mesh.start("a")
    mesh.cli("run", "fit", "--cpu", "0.5", "--set", ready, "--", "sh", "-c", script, "sh", sys.executable, "-IS", FIT)
    mesh.running("fit", on="a")
    mesh.start("b", "c")
    mesh.cli("move", "fit", "b", "--wait")
    wait_for(lambda: "b" in json.loads((mesh.state_dir("b", "fit") / "checkpoint.json").read_text())["steps_on"])
    mesh.cli("move", "fit", "c", "--wait")
    mesh.cli("wait", "fit", "--for", "done")
    mesh.until(lambda doc: doc.instances["fit:0"].reservation is None)

    assert mesh.signal("a", signal.SIGTERM) == 0
    wait_for(lambda: len(mesh.notes("leader")) == 2)
    mesh.cli("agent", "stop", "--data-dir", mesh.data_dir("c"))
    mesh.start("c")
    mesh.cli("move", "fit", "b", "--wait")
    # Once a later job has come and gone, the mesh has had its chance to start the first.
    mesh.cli("run", "later", "--set", "replicas=2", "--wait", "--", "true")
    mesh.until(lambda doc: not any(each.reservation for each in doc.instances.values()))

    status = mesh.status()
    (instance,) = status["programs"]["fit"]["instances"]
    assert (instance["state"], instance["exit_code"], instance["member"]) == ("done", 0, "b")
    assert status["totals"]["unused"] == status["totals"]["capacity"]
    assert starts.read_text().split() == ["a", "b", "c"]

    mesh.cli("state", "get", "fit", tmp_path / "results")
    subprocess.run([sys.executable, "-IS", FIT], cwd=tmp_path, check=True)
    moved, undisturbed = (json.loads((each / "result.json").read_text()) for each in (tmp_path / "results", tmp_path))
    assert list(moved["steps_on"]) == ["a", "b", "c"] and moved["weights"] == undisturbed["weights"]


def test_a_failed_job_shows_its_exit_code_and_runs_again_on_its_state(mesh):
    mesh.start("a")
    line = ["run", "try", "--max-restarts=0", "--wait", "--", "sh", "-c", "test -e tried || { touch tried; exit 7; }"]
    assert "has failed" in mesh.cli(*line, status=1)
    (instance,) = mesh.status()["programs"]["try"]["instances"]
    assert (instance["state"], instance["exit_code"]) == ("failed", 7)
    assert mesh.cli(*line) == "try: had finished; it runs again, on the state that it left\ntry is done\n"
