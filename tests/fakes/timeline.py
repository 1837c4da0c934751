"""Simulated time, as trio's clock. Whenever every task waits, it jumps to the next event."""

import heapq
import math
from collections import Counter
from itertools import count
from random import Random

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled


class Timeline(trio.abc.Clock):
    def __init__(self, seed=0):
        self.now = 0.0
        self.random = Random(seed).random
        self.story = []  # of (when, who, what)
        self.counts = Counter()
        self.on_error = None  # told of what an event raises, as there is no task for it to go to
        self._queue = []
        self._order = count()

    def after(self, delay_s, call):
        heapq.heappush(self._queue, (self.now + delay_s, next(self._order), call))

    def about(self, typical_s):
        return typical_s * (0.2 + 1.6 * self.random())

    def tell(self, who, *what):
        self.story.append((self.now, who, what))

    async def sleep(self, delay_s, *, cancellable=True):
        """Several times cheaper than trio's, which makes a cancel scope."""
        waiting = [current_task()]

        def abort(_):
            if cancellable:
                waiting.clear()
            return Abort.SUCCEEDED if cancellable else Abort.FAILED

        self.after(delay_s, lambda: waiting and reschedule(waiting[0]))
        await wait_task_rescheduled(abort)

    def start_clock(self):
        pass

    def current_time(self):
        return self.now

    def deadline_to_sleep_time(self, deadline):
        """trio asks this when no task can run."""
        if not self._queue or self._queue[0][0] > deadline:
            if deadline == math.inf:
                return deadline
            self.now = max(self.now, deadline)
            return 0
        at, _, call = heapq.heappop(self._queue)
        self.now = max(self.now, at)
        try:
            call()
        except Exception as error:
            if self.on_error is None:
                raise
            self.on_error(error)
        return 0


class WallTimeline(Timeline):
    """The same fakes in real time, beside real parts."""

    def __init__(self, nursery):
        self.random, self.counts, self._nursery = Random(0).random, Counter(), nursery

    @property
    def now(self):
        return trio.current_time()

    def after(self, delay_s, call):
        async def wait():
            await trio.sleep(delay_s)
            call()

        self._nursery.start_soon(wait)

    def tell(self, who, *what):
        pass

    async def sleep(self, delay_s, *, cancellable=True):
        """Not by `after`, whose task may be cancelled while this one must wait."""
        with trio.CancelScope(shield=not cancellable):
            await trio.sleep(delay_s)
