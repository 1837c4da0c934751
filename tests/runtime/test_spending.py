"""What a job spends, and its `time_limit`."""

import signal
import sys

import trio

from meshctl.base.clock import boottime
from meshctl.model.process import OWNER, Spent
from meshctl.runtime.logs import log_path, read_from, stretches_since


async def test_time_frozen_does_not_count_even_through_a_new_keeper(each):
    began = boottime()
    await each.start("trap 'exit 0' TERM; sleep 300 & wait", job=True, time_limit=103, spent=Spent(1, run_s=100))
    await each.keeper.freeze("p:0", OWNER)
    frozen_at = boottime()
    await each.replace_keeper(signal.SIGKILL)
    await trio.sleep(1)
    frozen_s = boottime() - frozen_at
    await each.keeper.thaw("p:0", OWNER)
    failed = await each.reaches("failed")
    assert "time_limit of 103 s" in failed.reason and not failed.restarts
    assert 103 <= failed.spent.run_s <= 100 + failed.stopped_at - began - frozen_s + 0.01


async def test_one_that_has_no_time_left_is_not_started(rig):
    await rig.start("touch ran", job=True, time_limit=5, spent=Spent(1, run_s=5))
    assert (await rig.reaches("failed")).started_at is None


async def test_cpu_time_adds_up_over_runs_and_memory_is_the_peak(rig):
    work = "import os, time\nheld = b'x' * (100 << 20) * (not os.path.exists('ran'))\n"
    work += "while time.process_time() < 0.3: pass\nopen('ran', 'w')\nraise SystemExit(bool(held))"
    await rig.start([sys.executable, "-c", work], job=True, spent=Spent(1, cpu_s=10))
    spent = (await rig.reaches("done")).spent
    assert spent.cpu_s >= 10.6 and spent.run_s >= 0.55 and 100 << 20 < spent.peak_mem < 200 << 20


async def test_the_log_tells_where_the_last_run_began_and_takes_a_setups_output_beside_it(rig):
    for generation in (1, 2):
        await rig.start(f"echo run {generation}", job=True, generation=generation)
        await rig.reaches("done")
    log = log_path(rig.data_dir, "p:0")
    (stretch,) = stretches_since(log, 2)
    assert read_from(log, 1, stretch.start, 100)[1] == b"run 2\n"
    assert [each.end - each.start for each in stretches_since(log, 3)] == [0]

    await rig.start("echo up; until [ -e go ]; do sleep 0.01; done; echo down", generation=3, job=True)
    await rig.says("up")
    await rig.start("echo setup", id="@setup-x:0", setup_for="p:0", generation=3, job=True)
    await rig.says("setup")
    (rig.cwd / "go").touch()
    await rig.says("up\nsetup\ndown\n")
