import os
import signal
import sys
import tempfile

import psutil
import pytest
import trio

from meshctl.runtime.client import KeeperError
from meshctl.runtime.keeper.output import LOG_BYTES
from meshctl.runtime.logs import log_path
from tests.runtime.rig import DETACH, TICK
from tests.support.processes import alive, until


async def test_stop_ends_the_whole_tree(each):
    started = await each.start(f"{DETACH}; exec sleep 300", job=True)
    helper = await each.helper()
    with pytest.raises(KeeperError, match="p:0 is still"):
        await each.start("true")
    with pytest.raises(KeeperError, match="p:0 is still"):
        await each.keeper.forget("p:0")
    await each.keeper.stop("p:0")
    stopped = await each.reaches("stopped")
    assert not alive(started.pid) and not alive(helper)
    assert (stopped.pid, stopped.exit_code, stopped.restarts) == (None, -signal.SIGTERM, 0)
    assert stopped.started_at < stopped.stopped_at
    await each.keeper.forget("p:0")
    assert each.keeper.processes == {}


async def test_a_stop_right_after_the_start_is_not_missed(each):
    for _ in range(5):
        await each.start("sleep 300; true", stop_timeout=300)
        await each.keeper.stop("p:0")
        assert (await each.reaches("stopped")).exit_code == -signal.SIGTERM


async def test_a_helper_that_ignores_the_signal_keeps_it_stopping(each):
    await each.start("(trap '' USR1; echo up; exec setsid sleep 300) & wait", stop_signal="SIGUSR1")
    await each.says("up")
    first = each.process.pid
    await each.keeper.stop("p:0")
    await until(lambda: each.process.pid != first)
    assert each.process.state == "stopping"
    await each.keeper.kill("p:0")
    assert (await each.reaches("stopped")).exit_code == -signal.SIGUSR1


async def test_sigkill_follows_the_stop_timeout(rig):
    await rig.start("trap '' TERM; echo up; sleep 300", stop_timeout=0.1)
    await rig.says("up")
    await rig.keeper.stop("p:0")
    assert (await rig.reaches("stopped")).exit_code == -signal.SIGKILL


async def test_a_program_in_the_background_runs_until_its_tree_is_gone(each):
    await each.start(DETACH, job=True)
    helper = await each.helper()
    await until(lambda: each.process.pid == helper)
    assert not each.process.over
    os.kill(helper, signal.SIGTERM)
    assert (await each.reaches("done")).was_ready


async def test_helpers_do_not_keep_a_crashed_service_from_restarting(rig):
    started = await rig.start(f"{DETACH}; exec sleep 300")
    helper = await rig.helper()
    os.kill(started.pid, signal.SIGKILL)
    await until(lambda: rig.process.restarts == 1)
    assert not alive(helper)
    assert rig.process.reason == "killed by SIGKILL"


async def test_a_job_fails_after_its_restarts(rig):
    await rig.start("echo try; exit 7", job=True, max_restarts=2)
    failed = await rig.reaches("failed")
    assert (failed.restarts, failed.exit_code, failed.reason, failed.unready) == (2, 7, "exited with status 7", True)
    assert rig.log == "try\n" * 3
    await rig.keeper.stop("p:0")
    assert rig.process == failed


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"command": ["no-such"]}, "cannot execute 'no-such': No such file or directory"),
        ({"command": ["true", "\0"]}, "cannot execute 'true': embedded null byte"),
        ({"command": ["true"], "cwd": "/no/such"}, "cannot enter '/no/such': No such file or directory"),
        ({"command": ["true"], "user": "no-such"}, "there is no user 'no-such'"),
    ],
)
async def test_what_cannot_start_says_why_and_can_be_stopped(rig, fields, reason):
    process = await rig.start(**fields)
    assert (process.state, process.reason, process.unready) == ("backoff", reason, True)
    await rig.keeper.stop("p:0")
    await rig.reaches("stopped")


async def test_a_frozen_tree_needs_every_reason_lifted_and_stops_cleanly(each):
    await each.start(f"trap 'exit 5' TERM; (setsid sh -c '{TICK}' &); sleep 300 & wait")
    await each.ticks()
    await each.keeper.freeze("p:0", "owner")
    await each.keeper.freeze("p:0", "other")
    await each.keeper.thaw("p:0", "other")
    assert each.process.frozen == ("owner",)
    await each.falls_silent()
    await each.keeper.thaw("p:0", "owner")
    await each.ticks()
    await each.keeper.freeze("p:0", "owner")
    await each.keeper.stop("p:0")
    assert (await each.reaches("stopped")).exit_code == 5


async def test_a_program_inherits_only_what_it_should(rig, monkeypatch):
    for name in ("MESHCTL_STORE", "ETCD_PASSWORD", "LC_TIME"):
        monkeypatch.setenv(name, "C")
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(everywhere)})
    try:
        program = psutil.Process((await rig.start(["sleep", "300"], env={"A": "$b"})).pid)
    finally:
        os.sched_setaffinity(0, everywhere)
    env = await until(program.environ)
    assert (env["A"], env["LC_TIME"]) == ("$b", "C")
    assert not env.keys() & {"MESHCTL_STORE", "ETCD_PASSWORD"}
    assert program.cpu_affinity() == [max(everywhere)]
    await until(lambda: program.num_fds() == 3)
    status = dict(line.split(":\t") for line in rig.read(f"/proc/{program.pid}/status").splitlines())
    assert int(status["SigIgn"], 16) == int(status["SigBlk"], 16) == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
async def test_a_program_runs_as_its_user(each):
    with tempfile.TemporaryDirectory() as cwd:
        await each.start('echo "$(id -un) $USER $(id -G)" > /dev/stdout', user="nobody", cwd=cwd, job=True)
        await each.reaches("done")
    name, variable, *groups = each.log.split()
    assert name == variable == "nobody" and "0" not in groups


async def test_the_log_is_bounded_and_loses_nothing_recent(rig):
    await rig.start("seq 3000000; echo last >&2", job=True)
    await rig.reaches("done")
    files = sorted(log_path(rig.data_dir, "p:0").with_suffix("").iterdir())
    assert LOG_BYTES / 2 < sum(file.stat().st_size for file in files) <= LOG_BYTES
    _, *numbers, last = b"".join(file.read_bytes() for file in files).split()
    assert last == b"last" and len(numbers) == 3000000 - int(numbers[0]) + 1


async def test_usage_counts_the_whole_tree_and_never_falls(each):
    burn = "import time\nwhile time.process_time() < 0.1: pass"
    hold = "import time; held = b'x' * 40_000_000; print('up', flush=True); time.sleep(300)"
    await each.start(f'{sys.executable} -Sc "{burn}"; (setsid {sys.executable} -Sc "{hold}" &)')
    await each.says("up")
    running = await each.keeper.usage()
    assert running["p:0"].cpu_s >= 0.08 and running["p:0"].mem >= 38_000_000
    await each.keeper.kill("p:0")
    await each.reaches("stopped")
    stopped = await each.keeper.usage()
    assert stopped["p:0"].cpu_s >= running["p:0"].cpu_s and stopped["p:0"].mem == 0
    await each.keeper.forget("p:0")
    await each.keeper.run_hook(each.launch("true"), (sys.executable, "-Sc", burn), 20)
    assert (await each.keeper.usage())[""].cpu_s >= sum(use.cpu_s for use in stopped.values()) + 0.1


async def test_a_hook_reports_status_and_output_and_leaves_nothing(rig):
    launch = rig.launch("true", env={"A": "b"})
    assert await rig.keeper.run_hook(launch, ("sh", "-c", "echo $A; pwd >&2; exit 3"), 20) == (3, f"b\n{rig.cwd}\n")
    assert await rig.keeper.run_hook(launch, ("sleep", "300"), 0.05) == (None, "")
    assert (await rig.keeper.run_hook(launch, ("no-such",), 20))[0] == 127
    assert await rig.keeper.run_hook(launch, ("sh", "-c", "sleep 300 & echo $! > helper"), 20) == (0, "")
    assert not alive(await rig.helper())


async def test_a_hook_dies_when_its_caller_is_cancelled(rig):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.keeper.run_hook, rig.launch("true"), ("sh", "-c", f"{DETACH}; sleep 300"), 300)
        helper = await rig.helper()
        nursery.cancel_scope.cancel()
    await until(lambda: not alive(helper))
