"""Simulated time, which jumps from one event to the next, and the tasks that run in it."""

import heapq
from collections import Counter
from collections.abc import Callable, Generator
from itertools import count
from random import Random
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[float, None, T]  # yields the seconds until its next step; a fault can fall between any two


class Timeline:
    def __init__(self, seed: int) -> None:
        self.now = 0.0
        self.random = Random(seed).random
        self.story: list[tuple[float, str, tuple[object, ...]]] = []
        self.counts: Counter[str] = Counter()
        self._queue: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def after(self, delay_s: float, call: Callable[[], object]) -> None:
        heapq.heappush(self._queue, (self.now + delay_s, next(self._order), call))

    def run_for(self, span_s: float) -> None:
        end, queue = self.now + span_s, self._queue
        while queue and queue[0][0] <= end:
            self.now, _, call = heapq.heappop(queue)
            call()
        self.now = end

    def about(self, typical_s: float) -> float:
        return typical_s * (0.2 + 1.6 * self.random())

    def tell(self, who: str, *what: object) -> None:
        self.story.append((self.now, who, what))


class Life:
    """One run of a process. Its timers wait while it is paused, and end with it."""

    def __init__(self, time: Timeline, before_step: Callable[[str], None] = lambda _: None) -> None:
        self.time = time
        self.alive = True
        self.paused_until = 0.0
        self._before_step = before_step

    @property
    def awake(self) -> bool:
        return self.alive and self.paused_until <= self.time.now

    def after(self, delay_s: float, call: Callable[[], object]) -> None:
        def fire() -> None:
            if self.awake:
                call()
            elif self.alive:
                self.time.after(self.paused_until - self.time.now + self.time.about(0.01), fire)

        self.time.after(delay_s, fire)

    def spawn(self, name: str, steps: Steps[None]) -> Steps[None]:
        """Closing what it returns cancels the task."""

        def announce() -> None:
            self._before_step(name)
            if self.awake:
                step()
            else:
                self.after(0.0, step)

        def step() -> None:
            if (delay_s := next(steps, None)) is not None:
                self.after(delay_s, announce)

        self.after(0.0, announce)
        return steps
