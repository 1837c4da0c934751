"""A guest that its own `cpu_limit` holds back is no sign of an owner."""

import pytest
import trio

from meshctl.model.process import Usage
from meshctl.sched.members.pressure import unthrottled


@pytest.mark.parametrize(
    ("pressure", "before", "now", "left"),
    [(0.76, 10, 10.7, 0), (0.9, 10, 10.2, 0.6), (0.9, 10, 0.2, 0.6), (0.76, 10, 10, 0.76), (None, 10, 11, None)],
    ids=["all its own", "some is real", "restarted", "below its limit", "unknown"],
)
def test_the_time_held_back_is_taken_off(pressure, before, now, left):
    assert unthrottled(pressure, {"p:0": Usage(1, 1, before)}, {"p:0": Usage(2, 1, now)}, 1.0) == pytest.approx(left)


async def test_the_keeper_tells_how_long_a_tree_was_held_back(each):
    if any("cpu_limit" in gap for gap in each.keeper.unenforced):
        pytest.skip("THROTTLING NOT TESTED: there is no cpu cgroup")
    await each.start("while :; do :; done", cpu_limit=0.01)
    await each.start("while :; do :; done", id="free:0")
    with trio.fail_after(30):
        while (usage := await each.keeper.usage())["p:0"].throttled_s < 0.1:  # noqa: ASYNC110
            await trio.sleep(0.05)
    assert usage["p:0"].throttled_s < 60 and usage["free:0"].throttled_s == 0
