from itertools import count
from types import SimpleNamespace

import pytest

from meshctl.agent.owner.owner import Owner
from meshctl.base.bell import Bell
from meshctl.model.document import Document
from tests.fakes.disk import FakeDisk
from tests.fakes.life import FakeClock, Life
from tests.fakes.timeline import Timeline


class WatchedClock(FakeClock):
    looks = count()

    def boottime(self):
        assert next(self.looks) < 1000, "the agent spins"
        return super().boottime()


@pytest.fixture
def time():
    return Timeline()


async def test_a_claim_runs_out_though_the_clock_rounds_its_end_down(time, nursery):
    time.now = 1e6
    clock = WatchedClock(Life(time), booted_at=time.now)
    view = SimpleNamespace(member="a", bell=Bell(), revision=0, doc=Document())
    owner = Owner(view, SimpleNamespace(clock=clock, disk=FakeDisk(time)), "")

    assert await owner.take(0.1, "the owner")
    assert owner.claimed
    nursery.start_soon(owner.keep)
    await view.bell.until(lambda: not owner.claimed)
    assert 0.1 <= clock.boottime() < 0.11
