"""The keeper and its programs. A program writes when it begins to run, whenever it is copied, and as it ends."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from meshctl.model.copies import CURRENT
from meshctl.model.process import Launch, Process
from meshctl.model.programs import program_of
from tests.simulator.disk import Disk, Failed, Folder
from tests.simulator.files import FINISHES
from tests.simulator.gangs import GangAudit
from tests.simulator.ledger import Ledger
from tests.simulator.timeline import Timeline


class Keeper:
    def __init__(self, member: str, time: Timeline, disk: Disk, ledger: Ledger, gangs: GangAudit) -> None:
        self.member, self.time, self.disk, self.ledger, self.gangs = member, time, disk, ledger, gangs
        self.processes: dict[str, Process] = {}
        self.entries: dict[str, Entry] = {}
        self.confirmed: dict[tuple[str, int], float] = {}
        self.broken: set[str] = set()  # programs that do not become ready here
        self.down_until = 0.0
        self.on_change: Callable[[], None] = lambda: None

    def answer(self) -> None:
        if self.time.now < self.down_until:
            raise Failed("the keeper is not running")

    def start(self, launch: Launch) -> None:
        self.forget(launch.id)
        entry = self.entries[launch.id] = Entry(self, launch)
        entry.advance()

    def forget(self, id: str) -> None:
        if (process := self.processes.get(id)) and not process.over:
            raise Failed(f"{id} is still {process.state}")
        self.processes.pop(id, None)
        self.entries.pop(id, None)

    def confirm(self, epochs: Mapping[str, int], read_began: float) -> None:
        for id, epoch in epochs.items():
            self.confirmed[id, epoch] = read_began
            if (entry := self.entries.get(id)) and entry.process.frozen:
                entry.advance()

    def crash(self, down_s: float) -> None:
        self.down_until = self.time.now + down_s
        self.confirmed.clear()
        for entry in self.entries.values():
            if entry.process.fence_s is not None:
                entry.die_with_keeper()

    def lose_power(self) -> None:
        """Only the results of jobs are kept."""
        self.confirmed.clear()
        for id, entry in list(self.entries.items()):
            if entry.process.state not in ("done", "failed"):
                entry.kill()
                self.forget(id)


class Entry:
    def __init__(self, keeper: Keeper, launch: Launch) -> None:
        self.launch = launch
        self.process = Process(
            launch.id,
            launch.lineage,
            launch.epoch,
            launch.generation,
            "starting",
            fence_s=launch.fence_s,
            round=launch.round,
        )
        self._keeper, self._time = keeper, keeper.time
        self._folder: Folder | None = None  # while there is a process, frozen or not
        self._runs = False
        self._turn = 0  # a timer counts only if nothing has happened since it was set
        self._set()

    def stop(self) -> None:
        if self.process.over or self.process.state == "stopping":
            return
        self._set(state="stopping")
        hangs = self.process.frozen or self._time.random() < 0.15
        self._time.after(self.launch.stop_timeout if hangs else self._time.about(0.15), self.kill)

    def kill(self) -> None:
        if not self.process.over:
            self._end_run(state="stopped", frozen=())

    def set_fence(self, fence_s: float | None) -> None:
        self._set(fence_s=fence_s)
        self.advance()

    def write(self) -> None:
        if self._runs and self._folder:
            self._keeper.ledger.writes(self.process, self._folder)

    def exit(self, code: int) -> None:
        if not self._runs or self.process.state == "stopping":
            return
        if self.launch.job and code == 0:
            self._keeper.ledger.finishes(self.process)
            if self.launch.round:
                self._keeper.gangs.finishes(self.launch)
            self._end_run(state="done", exit_code=0, was_ready=True, unready=False)
        else:
            self._fail(f"exited with status {code}")

    def die_with_keeper(self) -> None:
        if self.process.state == "stopping":
            self.kill()
        elif not self.process.over:
            self._end_run(state="stopped" if self.launch.round else "backoff", reason="killed, as its keeper died")
            self._next(self._keeper.down_until - self._time.now, self.advance)

    def advance(self) -> None:
        if self.process.over:
            return
        left_s = self._fence_left_s()
        frozen = ("fence",) if left_s is not None and left_s <= 0 else ()
        if frozen != self.process.frozen:
            self._set(frozen=frozen)
        if frozen:
            self._time.counts["freezes"] += self._runs
            self._halt()
            return
        if left_s is not None:
            self._time.after(left_s + 1e-9, self._check_fence(self.process.fence_s))
        if not self._runs and self.process.state != "stopping":
            self._run()

    def _fence_left_s(self) -> float | None:
        if (fence_s := self.process.fence_s) is None:
            return None
        confirmed_at = self._keeper.confirmed.get((self.launch.id, self.launch.epoch))
        return 0.0 if confirmed_at is None else confirmed_at + fence_s - self._time.now

    def _check_fence(self, fence_s: float | None) -> Callable[[], None]:
        def check() -> None:
            left_s = self._fence_left_s()
            if left_s is None or self.process.fence_s != fence_s or not self._runs:
                return
            if left_s > 0:
                self._time.after(left_s + 1e-9, check)
            else:
                self.advance()

        return check

    def _run(self) -> None:
        keeper = self._keeper
        if self._folder is None:
            folder = keeper.disk.folders.get((self.launch.id, CURRENT))
            if not (folder and folder.there):
                self._fail("cannot start: its directory is missing")
                return
            keeper.ledger.starts(keeper.member, self.process, folder)
            if self.launch.round:
                keeper.gangs.starts(keeper.member, self.launch)
            self._folder = folder
            restarts = self.process.restarts + (self.process.state == "backoff")
            self._set(state="starting", restarts=restarts, started_at=self.process.started_at or self._time.now)
        self._runs = True
        keeper.ledger.runs(keeper.member, self.process)
        if self.launch.round:
            keeper.gangs.runs(keeper.member, self.launch)
        self.write()
        self._next(self._time.about(0.3), self._live_on)

    def _live_on(self) -> None:
        if self.process.state == "starting" and program_of(self.launch.id) in self._keeper.broken:
            self._next(self.launch.ready_timeout, lambda: self.exit(1))
            return
        if self.process.state == "starting":
            self._keeper.ledger.is_ready(self.process)
            self._set(state="running", was_ready=True, unready=False)
        if FINISHES in self.launch.env:
            odds = 0.15 if self.launch.round else 0.3
            self._next(self._time.about(5.0), lambda: self.exit(int(self._time.random() < odds)))

    def _fail(self, reason: str) -> None:
        gives_up = self.launch.job and self.process.restarts >= self.launch.max_restarts
        state = "failed" if gives_up else "backoff"
        self._end_run(state=state, reason=reason, exit_code=1, unready=not self.process.was_ready)
        self._next(0.5 * 2 ** min(self.process.restarts, 4), self.advance)

    def _halt(self) -> None:
        if self._runs:
            self.write()
            self._runs = False
            self._turn += 1
            self._keeper.ledger.halts(self._keeper.member, self.process)
            if self.launch.round:
                self._keeper.gangs.halts(self._keeper.member, self.launch)

    def _end_run(self, **changes: Any) -> None:
        self._halt()
        self._folder = None
        self._turn += 1
        self._set(**changes)

    def _next(self, delay_s: float, call: Callable[[], None]) -> None:
        turn = self._turn
        self._time.after(delay_s, lambda: call() if turn == self._turn else None)

    def _set(self, **changes: Any) -> None:
        keeper = self._keeper
        self.process = keeper.processes[self.launch.id] = replace(self.process, **changes)
        self._time.tell(keeper.member, "keeps", self.process)
        keeper.on_change()
