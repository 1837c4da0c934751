"""A service that has stopped answering."""

from tests.support.mesh import wait_for
from tests.support.reaching import TALKER, call, proxy


def test_a_replica_whose_check_fails_is_dropped_at_once_and_then_restarted_with_a_note(mesh):
    def members():
        return {each["member"] for each in mesh.status()["programs"]["talk"]["instances"] if each["state"] == "running"}

    mesh.start("a", "b")
    mesh.apply(talk=TALKER | {"replicas": 2, "unhealthy_after": "8s"})
    sick, well = (mesh.running("talk", index=index) for index in (0, 1))
    with proxy(mesh, "talk") as (_, port):
        wait_for(lambda: call(port).outcome == f"{sick.holder}:0")
        (mesh.state_dir(sick.holder, "talk") / f"ready-{sick.epoch}").unlink()
        mesh.until_process("talk:0", lambda process: process.state != "running")
        assert mesh.cli("where", "talk") == f"127.0.0.1:{well.ports['main']}\n" and members() == {well.holder}
        wait_for(lambda: {call(port).outcome for _ in range(4)} == {f"{well.holder}:1"})
        assert not mesh.notes("unhealthy")
        wait_for(lambda: call(port).outcome == f"{sick.holder}:0")
    (note,) = wait_for(lambda: mesh.notes("unhealthy", "exited"))
    assert (note.kind, note.program, note.member) == ("unhealthy", "talk", sick.holder)
    assert note.text.endswith("is restarted, as it was unhealthy: its ready check failed for 8 s")
    assert [each["restarts"] for each in mesh.status()["programs"]["talk"]["instances"]] == [1, 0]
    assert note.text in mesh.cli("notes", "--kind", "unhealthy")
