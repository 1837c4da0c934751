"""A program under a fake keeper. It writes when it begins to run, whenever it is copied, and as it ends."""

from msgspec.structs import replace

from meshctl.model.process import UNHEALTHY, Process, Spent
from meshctl.model.programs import program_of
from tests.fakes.disk import Folder

# In the `env` of a program that ends by itself: its exit status, or nothing to leave that to chance.
FINISHES = "FINISHES"


class Witness:
    """Is told what really happens on a machine. This one only does the writing."""

    def writes(self, launch, folder):
        folder.content += folder.there

    def is_launched(self, launch): ...
    def starts(self, launch, folder): ...
    def runs(self, launch): ...
    def is_ready(self, launch): ...
    def halts(self, launch, frozen): ...
    def finishes(self, launch): ...
    def is_told_to_stop(self, launch): ...


class Entry:
    def __init__(self, keeper, launch):
        self.launch = launch
        self.process = Process(
            launch.id,
            launch.lineage,
            launch.epoch,
            launch.generation,
            "starting",
            fence_s=launch.fence_s,
            on_owner=launch.on_owner,
            cores=launch.cores,
            gpus=launch.gpus,
            round=launch.round,
            setup_dir=launch.setup_dir,
        )
        self.folder = None  # while there is a process, frozen or not
        self.runs = False
        self.still_until = 0.0  # it is held still for a sync
        self._sick = False  # its check fails, until it is started again
        self._keeper, self._time = keeper, keeper.time
        self.witness = Witness() if launch.setup_for else keeper.witness  # a setup is no instance
        self._run_s, self._running_since = launch.spent.run_s if launch.spent else 0.0, 0.0
        self._reasons = set()  # to be frozen, besides the fence
        self._turn = 0  # a timer counts only if nothing has happened since it was set
        self.set()

    def stop(self, *, for_good=False, at_shutdown=False):
        if self.process.over or self.process.state == "stopping":
            return
        self._reasons.clear()
        self.still_until = 0.0
        self.set(state="stopping")
        self.advance()
        hangs = self.process.frozen or self._time.random() < 0.15
        self._time.after(self.launch.stop_timeout if hangs and self.folder else self._time.about(0.15), self.kill)

    def kill(self):
        if not self.process.over:
            self._end_run(state="stopped", frozen=())

    def lose_power(self):
        self.kill()

    def set_fence(self, fence_s):
        self.set(fence_s=fence_s)
        self.advance()

    def set_frozen(self, reason, frozen):
        if self.process.state != "stopping":
            self._reasons = self._reasons | {reason} if frozen else self._reasons - {reason}
            self.advance()

    def write(self):
        if self.runs and self._time.now >= self.still_until:
            self.witness.writes(self.launch, self.folder)

    def exit(self, code):
        if not self.runs or self.process.state == "stopping":
            return
        if self.launch.job:
            self._halt()
            self.folder.sync_failed = self._keeper.disk.read_only
            if self.folder.sync_failed:
                self._fail("what it wrote cannot be synced to disk", None)
                return
            self.folder.synced = self.folder.content
        if self.launch.job and code == 0:
            self.witness.finishes(self.launch)
            self._end_run(state="done", exit_code=0, was_ready=True, unready=False)
        else:
            self._fail(f"exited with status {code}", code)

    def fall_sick(self):
        self._sick = True
        if self.runs and self.process.state == "running":
            self._live_on()

    def die_with_keeper(self):
        if self.process.state == "stopping":
            self.kill()
        elif not self.process.over:
            self._end_run(state="stopped" if self.launch.round else "backoff", reason="killed, as its keeper died")
            self._next(self._keeper.down_until - self._time.now, self.advance)

    def advance(self):
        if self.process.over:
            return
        left_s = self._fence_left_s()
        fenced = left_s is not None and left_s <= 0
        frozen = tuple(sorted(self._reasons | ({"fence"} if fenced else set())))
        if frozen != self.process.frozen:
            self.set(frozen=frozen)
        if frozen:
            self._time.counts["freezes"] += self.runs
            self._halt()
            return
        if left_s is not None:
            self._time.after(left_s + 1e-9, self._check_fence(self.process.fence_s))
        if not self.runs and self.process.state != "stopping":
            self._run()

    def set(self, **changes):
        self.process = replace(self.process, **changes)
        self._keeper.changed(self.process)

    def _fence_left_s(self):
        if (fence_s := self.process.fence_s) is None:
            return None
        confirmed_at = self._keeper.confirmed.get((self.launch.id, self.launch.epoch))
        return 0.0 if confirmed_at is None else confirmed_at + fence_s - self._keeper.boottime()

    def _check_fence(self, fence_s):
        def check():
            left_s = self._fence_left_s()
            if left_s is None or self.process.fence_s != fence_s or not self.runs:
                return
            if left_s > 0:
                self._time.after(left_s + 1e-9, check)
            else:
                self.advance()

        return check

    def _run(self):
        if self.folder is None:
            if not self._keeper.disk.is_dir(self.launch.state_dir or self.launch.cwd):
                self._fail("cannot start: its directory is missing", None)
                return
            self.folder = (
                Folder() if self.launch.setup_for else self._keeper.disk.find(self.launch.state_dir or self.launch.cwd)
            )
            self.witness.starts(self.launch, self.folder)
            restarts = self.process.restarts + (self.process.state == "backoff")
            started_at = self.process.started_at or self._keeper.boottime()
            self.set(state="starting", pid=1, restarts=restarts, started_at=started_at, stopped_at=None)
        self.runs, self._running_since = True, self._time.now
        self.witness.runs(self.launch)
        self.write()
        self._next(self._time.about(0.3), self._live_on)
        if limit_s := self.launch.time_limit:
            self._next(max(limit_s - self._run_s, 0), self._run_out_of_time)

    def _live_on(self):
        if self._sick and self.launch.unhealthy_after:
            self.set(state="starting", reason="its ready check fails")
            self._next(self.launch.unhealthy_after, self._end_as_unhealthy)
            return
        if self.process.state == "starting" and program_of(self.launch.id) in self._keeper.broken:
            self._next(self.launch.ready_timeout, lambda: self.exit(1))
            return
        if self.process.state == "starting":
            self.witness.is_ready(self.launch)
            self.set(state="running", was_ready=True, unready=False)
        if self.launch.setup_for:
            self._next(self._time.about(1.0), lambda: self.exit(int(self._time.random() < 0.15)))
        elif (status := self.launch.env.get(FINISHES)) is not None:
            odds = 0.15 if self.launch.round else 0.3
            self._next(self._time.about(5.0), lambda: self.exit(int(status or self._time.random() < odds)))

    def _run_out_of_time(self):
        if self.process.state != "stopping":
            self._halt()
            self.folder.sync_failed = self._keeper.disk.read_only
            self.folder.synced = self.folder.synced if self.folder.sync_failed else self.folder.content
            reason = f"it has run for its time_limit of {self.launch.time_limit:g} s"
            self._end_run(state="failed", reason=reason, exit_code=-15)

    def _end_as_unhealthy(self):
        self.set(times_unhealthy=self.process.times_unhealthy + 1)
        self._fail(f"{UNHEALTHY}its ready check failed for {self.launch.unhealthy_after:g} s", -15)

    def _fail(self, reason, code):
        gives_up = self.launch.job and self.process.restarts >= self.launch.max_restarts
        state = "failed" if gives_up else "backoff"
        self._end_run(state=state, reason=reason, exit_code=code, unready=not self.process.was_ready)
        self._next(0.5 * 2 ** min(self.process.restarts, 4), self.advance)

    def _halt(self):
        if self.runs:
            self.write()
            self.runs, self._run_s = False, self._run_s + self._time.now - self._running_since
            self._turn += 1
            self.witness.halts(self.launch, self.process.frozen)

    def _end_run(self, **changes):
        self._halt()
        self.folder, self._sick = None, False
        self._turn += 1
        spent = Spent(self.launch.generation, self._run_s) if self.launch.job else None
        self.set(pid=None, stopped_at=self._keeper.boottime(), spent=spent, **changes)

    def _next(self, delay_s, call):
        turn = self._turn
        self._time.after(delay_s, lambda: call() if turn == self._turn else None)
