"""A task that lasts as long as a block."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from meshctl.model.errors import unwrapped


@contextlib.asynccontextmanager
async def alongside(task: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Run `task` for the length of the block. A lone error comes out as itself, not in a group."""
    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(task)
            yield
            nursery.cancel_scope.cancel()
