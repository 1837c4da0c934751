"""`unhealthy_after`, beyond what the conformance suite has."""

import os
import signal
import sys

import trio

from meshctl.base.clock import boottime
from meshctl.model.spec import Ready
from tests.support.processes import until

FLAG = Ready(command=("test", "-e", "flag"))


async def test_a_check_that_passes_again_in_time_restarts_nothing(rig):
    (rig.cwd / "flag").touch()
    await rig.start(["sleep", "300"], ready=FLAG, unhealthy_after=300)
    pid = (await rig.reaches("running")).pid
    (rig.cwd / "flag").unlink()
    assert (await rig.reaches("starting")).reason == "its ready check fails"
    (rig.cwd / "flag").touch()
    well = await rig.reaches("running")
    assert (well.pid, well.reason, well.times_unhealthy) == (pid, None, 0)


async def test_a_server_that_accepts_and_never_answers_is_restarted_even_by_a_new_keeper(rig, port):
    serve = [sys.executable, "-S", "-m", "http.server", "-b", "127.0.0.1", str(port)]
    await rig.start(serve, ready=Ready(http=f"http://127.0.0.1:{port}/"), unhealthy_after=2, stop_timeout=1)
    hung = await rig.reaches("running")
    os.kill(hung.pid, signal.SIGSTOP)
    await until(lambda: rig.process.times_unhealthy)
    await rig.replace_keeper(signal.SIGKILL)
    await until(lambda: rig.process.state == "running" and rig.process.pid != hung.pid)
    assert rig.process.restarts == rig.process.times_unhealthy


async def test_a_start_has_its_ready_timeout_and_a_job_that_is_ended_is_not_done(rig):
    script, began = "trap 'exit 0' TERM; sleep 300 & wait", boottime()
    await rig.start(script, ready=FLAG, ready_timeout=0.5, unhealthy_after=0.1, job=True, max_restarts=2)
    failed = await rig.reaches("failed")
    assert (failed.times_unhealthy, failed.reason) == (3, "unhealthy: not ready after 0.5 s")
    assert boottime() - began >= 3 * 0.5 + 0.1 + 0.2  # with the back-off


async def test_a_check_that_cannot_be_run_is_no_verdict(rig):
    (check := rig.cwd / "check").symlink_to("/bin/true")
    await rig.start(["sleep", "300"], ready=Ready(command=("./check",)), unhealthy_after=2)
    await rig.reaches("running")
    check.unlink()
    await trio.sleep(3)
    assert (rig.process.times_unhealthy, rig.process.restarts) == (0, 0)
