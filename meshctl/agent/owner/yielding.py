"""Freezing, thawing and evicting for the owner."""

from collections.abc import Callable

import trio

from meshctl.agent.member.view import View
from meshctl.agent.retry import RETRY_S, Retry
from meshctl.model.process import OWNER
from meshctl.runtime.interface import Keeper
from meshctl.sched.worker.actions import Evict, ForOwner, Freeze, LocalState
from meshctl.sched.worker.yielding import owner_steps


async def act_for_owner(keeper: Keeper, step: ForOwner) -> None:
    if isinstance(step, Evict):
        await keeper.stop(step.id)
    elif isinstance(step, Freeze):
        await keeper.freeze(step.id, OWNER)
    else:
        await keeper.thaw(step.id, OWNER)


async def yield_until(view: View, has: Callable[[], LocalState], keeper: Keeper, joined: trio.Event) -> None:
    """The worker acts only once the member has joined, and the owner cannot wait for a store."""
    retry = Retry("yield to the owner")
    async with trio.open_nursery() as nursery:

        async def keep_yielding() -> None:
            await trio.sleep(RETRY_S)  # usually enough to join, and to learn of changes since the programs' launch
            while True:
                change = view.bell.next_ring
                for step in owner_steps(view.doc, has()):
                    async with retry:
                        await act_for_owner(keeper, step)
                await change.wait()

        nursery.start_soon(keep_yielding)
        await joined.wait()
        nursery.cancel_scope.cancel()
