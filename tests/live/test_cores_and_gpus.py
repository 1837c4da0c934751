import json
import os
import sys

import pytest

from tests.support import nvml
from tests.support.mesh import wait_for

CORES = sorted(os.sched_getaffinity(0))[:2]
SLEEP = ["sleep", "300"]
SHOW_GPUS = ["sh", "-c", 'echo "[${CUDA_VISIBLE_DEVICES-unset}]" > new; mv new gpus; exec sleep 300']


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_real_affinity_follows_the_plan_through_resizes(mesh):
    mesh.start("a", options=("--cpus", ",".join(map(str, CORES))))
    bound = {"command": SLEEP, "bind_cpus": True}
    mesh.apply(db=bound | {"cpu": 1}, web={"command": SLEEP})
    db, web = mesh.pid("db"), mesh.pid("web")
    first, second = CORES

    def settles(plan, pool):
        mesh.until(lambda doc: (each := doc.instances["db:0"].allocation) == plan or (each and each.cores == plan))
        wait_for(lambda: (os.sched_getaffinity(db), os.sched_getaffinity(web)) == (set(plan or CORES), set(pool)))

    settles({first: 100}, [second])
    mesh.apply(db=bound | {"cpu": 1.3})
    settles({first: 100, second: 30}, CORES)  # no core is whole, so the pool is all of them

    too_large = json.dumps({"programs": {"db": bound | {"cpu": 3}}})
    warnings = json.loads(mesh.run("apply", "-", "--json", stdin=too_large))["warnings"]
    assert "can never fit any known member (a has too few cores to bind)" in warnings[0]
    mesh.until(lambda doc: doc.why("db") == "db keeps its old size on a: not enough free cores to bind")
    assert mesh.status()["programs"]["db"]["instances"][0]["cpus"] == {str(first): 100, str(second): 30}
    assert os.sched_getaffinity(db) == set(CORES)

    mesh.apply(db=bound | {"cpu": 0.5})
    settles({first: 50}, [second])
    mesh.apply(db={"command": SLEEP})
    settles(None, CORES)
    assert (mesh.pid("db"), mesh.pid("web")) == (db, web)


def test_gpus_are_handed_over_by_uuid_and_follow_a_move(mesh, tmp_path):
    mesh.env.pop("CUDA_VISIBLE_DEVICES", None)
    one, two = nvml.describe(tmp_path / "a.json", {}, {})
    nvml.describe(tmp_path / "b.json", {"uuid": "GPU-b"})
    for name in "ab":
        mesh.spawn(name, prefix=[sys.executable, nvml.__file__, tmp_path / f"{name}.json"])
    mesh.until(lambda doc: doc.leader and doc.loads.keys() == {"a", "b"})
    show = {"command": SHOW_GPUS, "ready": {"command": ["test", "-s", "gpus"]}, "require": ["gpu=true"]}
    mesh.apply(on="a", fit=show | {"gpus": 1}, half=show | {"gpu_mem": "8GiB"}, plain=show)

    def sees(member, program):
        mesh.running(program, member)
        return (mesh.state_dir(member, program) / "gpus").read_text().strip()

    assert [sees("a", name) for name in ("fit", "half", "plain")] == [f"[{one}]", f"[{two}]", "[]"]
    shown = [(gpu["uuid"], gpu["unused_mem"], gpu["instances"]) for gpu in mesh.status()["members"]["a"]["gpus"]]
    assert shown == [(one, 0, ["fit:0"]), (two, 8 * nvml.GIB, ["half:0"])]

    mesh.cli("move", "fit", "b", "--wait")
    wait_for(lambda: sees("b", "fit") == "[GPU-b]")
    assert "GPU-b" in mesh.cli("status")

    nvml.describe(tmp_path / "a.json", {"compute": {os.getpid(): 80}}, {"compute": {mesh.pid("half"): 100}})
    mesh.until(lambda doc: doc.loads["a"].gpu_share == 0.2)
