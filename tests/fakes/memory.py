"""A program that keeps its memory, under a fake keeper.

A folder's content names one instant of a run, so whatever has that content has the checkpoint of that instant, if any.
"""

from dataclasses import dataclass

from meshctl.model.process import CANNOT_RESUME
from meshctl.model.programs import program_of
from meshctl.runtime.keeper.wire import DROP, FOR_A_SYNC
from tests.fakes.programs import Entry

LOST = f"{CANNOT_RESUME}its memory was lost"
_STUCK_S = 5.0


@dataclass
class Instant:
    """Of a run that has not come to an end of its own."""

    generation: int
    is_whole: bool = False
    was_struck: bool = False  # by a fault that nothing could have saved it from
    killed_in: int | None = None  # the epoch, if an agent did that


class MemoryEntry(Entry):
    def __init__(self, keeper, launch):
        self.connected_until = 0.0
        self._instants = keeper.witness.instants
        super().__init__(keeper, launch)
        self.set(keeps_memory=True)

    def write(self):
        before = self.folder and self.folder.content
        super().write()
        if self.folder and self.folder.content != before:
            self._instants[self.folder.content] = Instant(self.launch.generation)
            self.folder.synced = self.folder.content  # a power cut then takes the run, and no single write

    def stop(self, *, for_good=False, at_shutdown=False):
        if self.folder is None or for_good:
            if not self.process.over:
                self._end_itself(state="stopped", frozen=())
        elif self.process.state != "stopping":
            self._halt()
            before, self.still_until = self.process.state, 0.0
            self.set(state="stopping")
            self._next(self._time.about(0.3), lambda: self._suspend(before, at_shutdown))

    def checkpoint(self, purpose):
        """Returns the obstacle."""
        if self.folder is None or purpose == DROP:
            return None
        obstacle = self._obstacle()
        self.set(obstacle=obstacle, stuck=bool(obstacle) and self.process.stuck)
        if purpose == FOR_A_SYNC and not obstacle and self._time.now < self.still_until:
            self._last().is_whole = True
        return obstacle

    def kill(self):
        if self.folder:
            self._halt()
            self._last().killed_in = self.launch.epoch if self.folder.there else 0
        super().kill()

    def lose_power(self):
        self.kill_by_a_fault()
        self.kill()

    def kill_by_a_fault(self):
        if self.folder:
            self._halt()
            self._last().was_struck = True
            self._fail("killed by SIGKILL", -9)

    def exit(self, code):
        folder = self.folder
        super().exit(code)
        if folder and self.folder is None:
            self._instants.pop(folder.content, None)

    def die_with_keeper(self):
        self.advance()

    def _suspend(self, before, at_shutdown):
        if (obstacle := self._obstacle()) and not at_shutdown:
            self._time.counts["stops that met an obstacle"] += 1
            self.set(state=before, obstacle=obstacle, stuck=True)
            self._time.after(_STUCK_S, lambda: self.process.stuck and self.set(stuck=False))
            self.advance()
        else:
            self._last().is_whole, self._last().was_struck = not obstacle, bool(obstacle)
            self._end_run(state="stopped", frozen=())

    def _obstacle(self):
        disk, now = self._keeper.disk, self._time.now
        if disk.read_only or now < disk.full_until or not self.folder.there:
            return "its checkpoint cannot be written"
        return "it has an open TCP connection" if now < self.connected_until else None

    def _run(self):
        folder = self.folder is None and self._keeper.disk.find(self.launch.state_dir or self.launch.cwd)
        instant = self._instants.get(folder.content) if folder and folder.there else None
        if instant and instant.generation >= self.launch.generation:
            if not instant.is_whole:
                self.witness.finds_memory_lost(self.launch, instant)
            if not (instant.is_whole or self.launch.may_begin_again):
                self._wait(LOST)
                return
            if instant.is_whole and program_of(self.launch.id) in self._keeper.broken:
                self._wait(f"{CANNOT_RESUME}CRIU says no")
                return
            self._time.counts["checkpoints resumed"] += instant.is_whole
        super()._run()

    def _wait(self, reason):
        self._end_run(state="backoff", reason=reason, unready=not self.process.was_ready)
        self._next(4.0, self.advance)

    def _end_as_unhealthy(self):
        folder = self.folder
        super()._end_as_unhealthy()
        self._instants.pop(folder.content, None)

    def _end_itself(self, **changes):
        folder = self.folder
        self._end_run(**changes)
        if folder:
            self.witness.ends_run(self.launch)
            self._instants.pop(folder.content, None)

    def _end_run(self, **changes):
        super()._end_run(obstacle=None, stuck=False, **changes)

    def _last(self):
        return self._instants.setdefault(self.folder.content, Instant(self.launch.generation))
