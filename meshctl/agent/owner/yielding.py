"""Freezing, thawing and evicting for the owner."""

import trio

from meshctl.agent.local import Local
from meshctl.agent.retry import RETRY_S, Retry
from meshctl.sched.worker.actions import Evict, ForOwner, Freeze
from meshctl.sched.worker.yielding import OWNER, owner_steps


async def act_for_owner(local: Local, step: ForOwner) -> None:
    if isinstance(step, Evict):
        await local.keeper.stop(step.id)
    elif isinstance(step, Freeze):
        await local.keeper.freeze(step.id, OWNER)
    else:
        await local.keeper.thaw(step.id, OWNER)


async def yield_until(local: Local, joined: trio.Event) -> None:
    """The worker acts only once the member has joined, and the owner cannot wait for a store."""
    retry = Retry("yield to the owner")
    async with trio.open_nursery() as nursery:

        async def keep_yielding() -> None:
            await trio.sleep(RETRY_S)  # usually enough to join, and to learn of changes since the programs' launch
            while True:
                change = local.bell.next_ring
                for step in owner_steps(local.doc, local.holdings):
                    async with retry.logged():
                        await act_for_owner(local, step)
                await change.wait()

        nursery.start_soon(keep_yielding)
        await joined.wait()
        nursery.cancel_scope.cancel()
