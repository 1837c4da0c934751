import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from meshctl.base.bell import Bell


@pytest.mark.parametrize("cancel_first", [False, True])
async def test_a_ring_reaches_each_whose_condition_holds_or_raises(cancel_first):
    bell, facts, ended = Bell(), {"never": False, "soon": False, "vanishes": False}, []
    scopes = {name: trio.CancelScope() for name in facts}

    async def wait(name):
        with scopes[name]:
            try:
                await bell.until(lambda: facts[name])
                ended.append(name)
            except KeyError:
                ended.append(f"{name} raised")

    async with trio.open_nursery() as nursery:
        for name in scopes:
            nursery.start_soon(wait, name)
            await wait_all_tasks_blocked()
        if cancel_first:
            scopes["never"].cancel()
        bell.ring()
        facts["soon"] = True
        del facts["vanishes"]
        await wait_all_tasks_blocked()
        assert sorted(ended) == ["soon", "vanishes raised"]
        nursery.cancel_scope.cancel()
