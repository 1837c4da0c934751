import math
from types import SimpleNamespace

import trio

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.base.bell import Bell
from meshctl.model.copies import CURRENT
from meshctl.sched.worker.inventory import Inventory
from tests.fakes.disk import FakeDisk
from tests.fakes.life import FakeClock, Life
from tests.fakes.timeline import Timeline


def test_a_seal_that_a_read_only_disk_kept_is_removed_when_it_takes_writes_again():
    time = Timeline()
    dirs = StateDirs(disk := FakeDisk(time), "/data")
    dirs.create("db:0", "L", 1, None)

    async def abort_a_handoff():
        copies = Copies(SimpleNamespace(member="a", bell=Bell(), inventory=Inventory()), dirs, FakeClock(Life(time)))
        await copies.seal("db:0", "m1")
        disk.read_only_until = math.inf
        await copies.unseal("db:0")
        assert (copies.find("db:0", CURRENT).seal, dirs.copies("db:0")[CURRENT].seal) == (None, "m1")
        disk.read_only_until = 0.0
        await copies.remove_stale_marks()

    trio.run(abort_a_handoff, clock=time)
    assert dirs.copies("db:0")[CURRENT].seal is None
