"""One run of a process, which can be paused or killed.

It acts on the world only through the fakes, and each of those takes a `step` first. So a paused process does nothing
and hears nothing until it wakes, and a dead one nothing ever again.
"""

import trio
from trio.lowlevel import current_task

WALL_AT_START = 1_800_000_000


class Died(BaseException):
    """The process was killed in the middle of blocking work."""


class Life:
    def __init__(self, time, name="", before_step=lambda ops: None):
        self.time, self.name = time, name
        self.alive = True
        self.paused_until = 0.0
        self.worked_at = {}  # by task name: when its blocking work last ran
        self._before_step = before_step

    @property
    def awake(self):
        return self.alive and self.paused_until <= self.time.now

    def after(self, delay_s, call):
        def fire():
            if self.awake:
                call()
            elif self.alive:
                self.time.after(self.paused_until - self.time.now + self.time.about(0.01), fire)

        self.time.after(delay_s, fire)

    async def step(self, delay_s=0.0, ops=(), *, cancellable=True):
        """A fault can fall before any. `ops` are those of a transaction."""
        if delay_s:
            await self.time.sleep(delay_s, cancellable=cancellable)
        if self.alive:
            self._before_step(ops)
        while self.alive and self.time.now < self.paused_until:
            await self.time.sleep(self.paused_until - self.time.now + self.time.about(0.01), cancellable=cancellable)
        if not self.alive:
            await trio.sleep_forever()

    async def blocking(self, work):
        try:
            return work()
        except Died:
            await trio.sleep_forever()

    def blocking_step(self):
        self._before_step(())
        if not self.alive:
            raise Died


class FakeClock:
    def __init__(self, life, booted_at=0.0):
        self._life, self._time, self._booted_at = life, life.time, booted_at

    def boottime(self):
        return self._time.now - self._booted_at

    def boot_id(self):
        return f"{self._life.name} at {self._booted_at}"

    def wall(self):
        return WALL_AT_START + self._time.now

    async def in_thread(self, work, *, abandon_on_cancel=False):
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._life.step(self._time.about(0.02), cancellable=abandon_on_cancel)
        self._life.worked_at[current_task().name] = self._time.now
        return await self._life.blocking(work)
