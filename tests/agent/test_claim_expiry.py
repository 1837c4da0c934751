from itertools import count
from types import SimpleNamespace

import trio

from meshctl.agent.owner.owner import Owner
from meshctl.base.bell import Bell
from meshctl.model.document import Document


async def test_a_claim_runs_out_though_the_clock_rounds_its_end_down(autojump_clock, nursery):
    booted_at, looks = 1e6, count()
    autojump_clock.jump(booted_at)

    def boottime():
        assert next(looks) < 1000, "the agent spins"
        return trio.current_time() - booted_at

    async def in_thread(call):
        return call()

    clock = SimpleNamespace(boottime=boottime, wall=trio.current_time, boot_id=lambda: "boot", in_thread=in_thread)
    disk = SimpleNamespace(read=lambda path: None, write=lambda path, data: None)
    view = SimpleNamespace(member="a", bell=Bell(), revision=0, doc=Document())
    owner = Owner(view, SimpleNamespace(clock=clock, disk=disk), "data")

    await owner.take(0.1, "the owner")
    assert owner.claimed
    nursery.start_soon(owner.keep)
    await view.bell.until(lambda: not owner.claimed)
    assert 0.1 <= boottime() < 0.11
