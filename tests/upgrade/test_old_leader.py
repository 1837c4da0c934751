"""What an upgraded member does by itself, and keeps out of its report, under a leader of 0.1.0."""

import json

from meshctl.sched.commands import operators
from tests.support.disks import ext4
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


def test_a_program_leaves_a_read_only_disk_and_a_move_with_nothing_to_send_fails_at_once(etcd_url, tmp_path, release):
    with ext4(tmp_path / "new") as disk, Mesh(etcd_url, tmp_path) as mesh:
        policy = {"lease": "2m", "move_timeout": "10m"}
        mesh.apply(policy=policy)
        mesh.spawn("old", prefix=importing_from(release))
        mesh.until(lambda doc: doc.leader)
        mesh.start("new")
        mesh.apply(on="new", policy=policy, early={"command": ["sleep", "600"]})
        mesh.running("early")
        (mesh.state_dir("new", "early") / "data").write_text("42")
        disk.fail()
        mesh.apply(on="new", policy=policy, late={"command": ["sleep", "600"]})  # that leader knows no better
        assert "Read-only file system" in mesh.cli("move", "late", "old", "--wait", status=1)
        mesh.cli("move", "early", "old", "--wait")
        assert (mesh.state_dir("old", "early") / "data").read_text() == "42"
    assert "Traceback" not in mesh.logs()
