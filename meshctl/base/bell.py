"""Waking the tasks that wait for something to change."""

from collections.abc import Callable

import trio

Condition = Callable[[], object]


class Bell:
    """Most rings concern few of those who wait `until` something. So a ring wakes one, which looks for them all."""

    def __init__(self) -> None:
        self._event = trio.Event()
        self._waiting: dict[trio.Event, Condition] = {}
        self._rung = False  # since their conditions were last looked at

    def ring(self) -> None:
        self._event.set()
        self._event = trio.Event()
        if self._waiting and not self._rung:
            self._rung = True
            next(iter(self._waiting)).set()

    @property
    def next_ring(self) -> trio.Event:
        """Take it before looking, and wait on it after, so that no change falls in between."""
        return self._event

    async def until(self, condition: Condition) -> None:
        while not condition():
            self._waiting[woken := trio.Event()] = condition
            try:
                await woken.wait()
            finally:  # one that is cancelled meanwhile still owes the others its look
                del self._waiting[woken]
                self._wake_those_due()

    def _wake_those_due(self) -> None:
        rung, self._rung = self._rung, False
        for woken, condition in self._waiting.items() if rung else ():
            try:
                if condition():
                    woken.set()
            except Exception:  # it is raised again, in the task that it belongs to
                woken.set()
