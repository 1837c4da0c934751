"""What an upgraded member does by itself, and keeps out of its report, under a leader of 0.1.0."""

import json

from meshctl.sched.commands import operators
from tests.support.mesh import Mesh, wait_for
from tests.support.releases import importing_from


def test_ended_jobs_and_the_members_rule(etcd_url, tmp_path, release, old_python):
    with Mesh(etcd_url, tmp_path) as mesh:
        mesh.apply(policy={"lease": "2m"})
        mesh.spawn("old", prefix=importing_from(release))
        mesh.until(lambda doc: doc.leader)
        mesh.start("new", options=("--on-owner", "freeze"))
        job = {"kind": "job", "max_restarts": 1, "pin": ["new"]}
        guest = {"command": ["sleep", "600"], "pin": ["new"], "on_owner": "stay"}
        mesh.apply(
            policy={"lease": "2m"}, good=job | {"command": ["true"]}, bad=job | {"command": ["false"]}, guest=guest
        )
        mesh.running("guest")
        mesh.until(lambda doc: doc.in_use_on("new").keys() == {"guest:0"})
        wait_for(lambda: [path.stem for path in mesh.data_dir("new").glob("keeper/*.json")] == ["guest:0"])
        mesh.edit(operators.owner_busy, "new", "claim")
        mesh.until_process("guest:0", lambda process: process.frozen)

        programs = json.loads(old_python("-m", "meshctl", "status", "--json", env=mesh.env))["programs"]
        keys = ("state", "exit_code", "restarts", "reason")
        assert {name: [each["instances"][0][key] for key in keys] for name, each in programs.items()} == {
            "good": ["done", 0, 0, None],
            "bad": ["failed", 1, 1, "exited with status 1"],
            "guest": ["frozen", None, 0, "frozen for: owner"],
        }

        mesh.cli("rm", "good")
        mesh.until(lambda doc: doc.copies_of("good:0"))
        mesh.cli("sched", "set", "keep_copies_for=0s")
        assert mesh.until(lambda doc: "good" not in doc.programs).leader.name == "old"
        assert not mesh.state_dir("new", "good").exists()
    assert "Traceback" not in mesh.logs()
