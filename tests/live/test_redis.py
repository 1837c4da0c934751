from tests.support.mesh import wait_for
from tests.support.redis import Writer, redis_spec, require_redis


def test_redis_leaves_a_busy_member_by_itself_and_loses_no_acknowledged_write(mesh, port):
    require_redis()
    mesh.start("a", "b", "c")
    mesh.apply(on="b", cache=redis_spec(port))
    mesh.running("cache")
    with Writer(port) as writer:
        wait_for(lambda: writer.acknowledged > 100)
        mesh.cli("owner", "busy", "--member", "b")
        mesh.cli("sched", "set", "min_gain=0.25", "hold=1s")
        (done,) = wait_for(lambda: mesh.notes("move_done"))
        moved_at = writer.acknowledged
        wait_for(lambda: writer.acknowledged > moved_at + 100)
    assert "b is busy" in done.text and mesh.running("cache").holder != "b"
    assert writer.missing() == 0
