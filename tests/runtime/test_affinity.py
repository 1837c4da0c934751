import os
import signal
import sys

import psutil
import pytest

from tests.runtime.rig import DETACH
from tests.support.processes import until

CORES = tuple(sorted(os.sched_getaffinity(0)))
THREADS = "import threading, time; threading.Thread(target=time.sleep, args=(300,)).start(); print('threads')"

pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")


def affinities(pids):
    return [tuple(sorted(os.sched_getaffinity(thread.id))) for pid in pids for thread in psutil.Process(pid).threads()]


async def test_new_cores_reach_every_thread_and_outlast_a_restart(each):
    await each.start(f'{DETACH}; exec {sys.executable} -uc "{THREADS}"', cores=CORES[:1], bound=True)
    await each.says("threads")
    pids = {each.process.pid, await each.helper()}
    assert await each.keeper.pids() == pids
    assert affinities(pids) == [CORES[:1]] * 3
    for cores in ((), CORES[1:2]):
        await each.keeper.set_cores("p:0", cores)
        assert (each.process.cores, affinities(pids)) == (cores, [cores or CORES] * 3)
    os.kill(each.process.pid, signal.SIGKILL)
    await until(lambda: each.process.restarts and each.process.pid)
    assert set(affinities([each.process.pid])) == {CORES[1:2]}


async def test_a_program_cannot_leave_its_cpuset(rig):
    pid = (await rig.start("exec sleep 300", cores=CORES[:1], bound=True)).pid
    if "meshctl-" not in rig.read(f"/proc/{pid}/cpuset"):
        pytest.skip("this user can make no cpuset")
    os.sched_setaffinity(pid, CORES)
    assert affinities([pid]) == [CORES[:1]]
