import socket
import sys

from meshctl.base.clock import boottime
from meshctl.model.spec import Ready
from tests.support.etcd import reserve_port
from tests.support.processes import until
from tests.support.redis import require_redis


async def test_without_a_check_it_is_ready_after_a_second(rig):
    before = boottime()
    await rig.start(["sleep", "300"])
    assert (await rig.reaches("running")).was_ready
    assert boottime() - before >= 1


async def test_a_late_program_is_unready_until_its_check_passes(rig):
    await rig.start(["sleep", "300"], ready=Ready(command=("test", "-e", "flag")), ready_timeout=0.3)
    await until(lambda: rig.process.unready)
    assert (rig.process.state, rig.process.reason) == ("starting", "not ready after 0.3 s")
    (rig.cwd / "flag").touch()
    ready = await rig.reaches("running")
    assert (ready.unready, ready.reason) == (False, None)


async def test_http_needs_a_good_status_and_ignores_proxies(rig, port):
    with reserve_port() as closed:
        await rig.start(
            [sys.executable, "-m", "http.server", "-b", "127.0.0.1", str(port)],
            ready=Ready(http=f"http://127.0.0.1:{port}/flag?a=b"),
            env={"http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}"},
        )
        await rig.says("404")
        assert rig.process.state == "starting"
        (rig.cwd / "flag").touch()
        await rig.reaches("running")


async def test_a_stranger_on_the_port_does_not_make_it_ready(each, port):
    with socket.create_server(("127.0.0.1", port)):
        serve = f"import socket, time; server = socket.create_server(('127.0.0.1', {port})); time.sleep(300)"
        script = f'until [ -e flag ]; do sleep 0.01; done; {sys.executable} -Sc "{serve}"'
        await each.start(script, ready=Ready(tcp=port), ready_timeout=0.1)
        await until(lambda: each.process.unready)
        assert f"port {port} was taken" in each.process.reason
    (each.cwd / "flag").touch()
    await each.reaches("running")


async def test_redis_in_the_background_is_followed_and_saves_at_a_stop(each, port):
    require_redis()
    options = f"--bind 127.0.0.1 --port {port} --daemonize yes --pidfile pid --dir ."
    await each.start(["redis-server", *options.split()], ready=Ready(tcp=port))
    await each.reaches("running")
    await until(lambda: str(each.process.pid) == each.read("pid").strip())
    await each.keeper.stop("p:0")
    assert (await each.reaches("stopped")).restarts == 0
    assert (each.cwd / "dump.rdb").exists()


async def test_a_start_that_fails_is_told_with_its_last_line_and_a_later_fall_is_not(rig):
    script = r"printf 'first\n10%%\rno such table\n\n' >&2; until [ -e exit ]; do sleep 0.01; done; rm exit; exit 3"
    keys = {"ready": Ready(command=("test", "-e", "flag")), "ready_timeout": 0.2, "job": True, "max_restarts": 0}
    await rig.start(script, **keys)
    (rig.cwd / "exit").touch()
    assert (await rig.reaches("failed")).why == 'exited with status 3, with the last line "no such table"'

    await rig.start(script, **keys)
    await until(lambda: rig.log.count("no such table") == 2)
    await rig.keeper.freeze("p:0", "owner")  # a thaw starts the timeout anew, now that it has written
    await rig.keeper.thaw("p:0", "owner")
    await until(lambda: rig.process.why == 'not ready after 0.2 s, with the last line "no such table"')
    (rig.cwd / "flag").touch()
    assert (await rig.reaches("running")).why is None
    (rig.cwd / "exit").touch()
    assert (await rig.reaches("failed")).why == "exited with status 3"
