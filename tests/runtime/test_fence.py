import os
import signal

import psutil
import pytest

from meshctl.base.clock import boottime
from meshctl.runtime.client import KeeperError, open_keeper
from tests.runtime.rig import DETACH, TICK
from tests.support.processes import alive, forebear, until

LONG_S = 300.0
SHORT_S = 1e-6  # has run out by the time it is set


async def test_it_starts_only_on_a_live_confirmation_of_its_epoch(rig):
    await rig.confirm(epoch=1)
    await rig.start(TICK, epoch=2, fence_s=LONG_S)
    await rig.confirm(epoch=3)
    await rig.keeper.confirm({"p:0": 2}, boottime() - LONG_S)
    await rig.keeper.freeze("p:0", "owner")
    await rig.keeper.thaw("p:0", "owner")
    with pytest.raises(KeeperError):
        await rig.keeper.thaw("p:0", "fence")
    assert (rig.process.pid, rig.process.frozen) == (None, ("fence",))
    assert psutil.Process(rig.keeper.pid).children() == []
    await rig.confirm(epoch=2)
    await rig.ticks()


async def test_an_early_confirmation_is_kept_and_an_older_one_takes_nothing_back(rig):
    await rig.confirm()
    assert (await rig.start(TICK, fence_s=LONG_S)).pid
    await rig.keeper.confirm({"p:0": 1}, boottime() - LONG_S)
    assert rig.process.frozen == ()


async def test_it_freezes_at_the_deadline_and_is_not_restarted(rig):
    await rig.start(TICK)
    await rig.ticks()
    await rig.confirm()
    await rig.keeper.set_fence("p:0", 0.1)
    await until(lambda: rig.process.frozen == ("fence",))
    forebear(rig.process.pid, "meshctl-warden").kill()
    await rig.reaches("backoff")
    await rig.falls_silent()
    assert (rig.process.state, rig.process.restarts) == ("backoff", 0)
    await rig.keeper.set_fence("p:0", None)
    await rig.ticks()


async def test_a_fenced_tree_gets_no_signal_but_sigkill(each):
    await each.start(f"trap 'echo signalled' TERM; {TICK}", stop_timeout=0.2)
    await each.ticks()
    await each.keeper.set_fence("p:0", SHORT_S)
    await each.keeper.stop("p:0")
    assert (await each.reaches("stopped")).exit_code == -signal.SIGKILL
    assert each.log == ""


async def test_the_stop_signal_arrives_when_the_fence_lifts(rig):
    await rig.start(f"trap 'exit 5' TERM; {TICK}")
    await rig.ticks()
    await rig.keeper.set_fence("p:0", LONG_S)
    await rig.keeper.stop("p:0")
    assert (rig.process.state, rig.process.frozen) == ("stopping", ("fence",))
    await rig.confirm()
    assert (await rig.reaches("stopped")).exit_code == 5


async def test_the_fence_holds_while_the_keeper_is_stopped(each):
    await each.start(f"setsid sh -c '{TICK}'")
    await each.ticks()
    await each.confirm()
    await each.keeper.set_fence("p:0", 0.3)
    os.kill(each.keeper.pid, signal.SIGSTOP)
    await each.falls_silent()
    os.kill(each.keeper.pid, signal.SIGCONT)
    await each.keeper.set_fence("p:0", LONG_S)
    await each.ticks()


@pytest.mark.parametrize("level", ["cgroup2", "cgroup1", "process"])
async def test_a_fenced_tree_dies_with_its_keeper_and_waits_for_a_new_confirmation(bare, level, monkeypatch):
    monkeypatch.setenv("MESHCTL_CONTAINMENT", level)
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        await bare.confirm()
        started = await bare.start(f"{DETACH}; {TICK}", fence_s=LONG_S, job=True, max_restarts=0)
        helper = await bare.helper()
    os.kill(bare.keeper.pid, signal.SIGKILL)
    await until(lambda: not alive(started.pid) and not alive(helper))
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        assert (await bare.reaches("backoff")).frozen == ("fence",)
        await bare.confirm()
        await bare.ticks()
