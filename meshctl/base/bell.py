"""Waking the tasks that wait for something to change."""

from collections.abc import Callable

import trio


class Bell:
    def __init__(self) -> None:
        self._event = trio.Event()

    def ring(self) -> None:
        self._event.set()
        self._event = trio.Event()

    @property
    def next_ring(self) -> trio.Event:
        """Take it before looking, and wait on it after, so that no change falls in between."""
        return self._event

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()
