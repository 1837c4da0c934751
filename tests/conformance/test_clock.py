"""What every Clock promises."""

import pytest
import trio
import trio.testing

from meshctl.agent.machine import SystemClock
from tests.fakes.life import FakeClock, Life


@pytest.fixture
def clock(time):
    return FakeClock(Life(time)) if time else SystemClock()


async def test_both_times_go_on_with_trios(clock, time):
    boot, before, wall = clock.boot_id(), clock.boottime(), clock.wall()
    await trio.sleep(0.05)
    assert clock.boottime() - before >= 0.049 and clock.wall() - wall >= 0.04
    assert clock.boot_id() == boot != ""


async def test_work_gives_its_result_or_its_error(clock, time):
    assert await clock.in_thread(lambda: 7) == 7
    with pytest.raises(KeyError):
        await clock.in_thread(lambda: {}["x"])


async def test_work_that_has_begun_is_waited_for_though_cancelled(clock, time):
    done = []

    async def work():
        done.append(await clock.in_thread(lambda: "result"))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(work)
        await (time.sleep(0.0001) if time else trio.testing.wait_all_tasks_blocked())
        nursery.cancel_scope.cancel()
    assert done == ["result"]


async def test_work_does_not_begin_once_cancelled(clock, time):
    done = []
    with trio.CancelScope() as scope:
        scope.cancel()
        await clock.in_thread(lambda: done.append(1))
    assert scope.cancelled_caught and not done
