"""What a job spends, and its `time_limit`. The monotonic clock is used, as it stands still while a machine sleeps."""

import time

from meshctl.base.clock import boottime
from meshctl.runtime.keeper.loop import Alarm
from meshctl.runtime.keeper.wire import Message


class Meter:
    def __init__(self, record: Message, alarm: Alarm) -> None:
        """`record` is its entry's. `alarm` rings when the time may have run out."""
        launch, saved, generation = record["launch"], record.get("meter"), record["status"]["generation"]
        before = {"run_s": 0.0, "cpu_s": 0.0, "peak_mem": 0} | (launch.get("spent") or {})
        self.spent: Message = saved["spent"] if saved else before | {"generation": generation}
        self._since: float | None = saved["since"] if saved else None
        self._limit_s: float | None = launch.get("time_limit")
        self._alarm = alarm

    @property
    def saved(self) -> Message:
        return {"spent": self.spent, "since": self._since}

    @property
    def is_out_of_time(self) -> bool:
        return self._limit_s is not None and self._run_s() >= self._limit_s

    def count(self, *, running: bool) -> None:
        if running != (self._since is not None):
            self.spent = self.spent | {"run_s": self._run_s()}
            self._since = time.monotonic() if running else None
        self._alarm.cancel()
        if running and self._limit_s is not None and (left_s := self._limit_s - self._run_s()) > 0:
            self._alarm.after(left_s)

    def saw(self, mem: int) -> None:
        if mem > self.spent["peak_mem"]:
            self.spent = self.spent | {"peak_mem": mem}

    def end_run(self, end: Message) -> None:
        """The news may be late: a job's state is synced first, and the keeper may have been away."""
        run_s = max(self._run_s() - (boottime() - end["at"]), self.spent["run_s"])
        self.spent = self.spent | {"run_s": round(run_s, 3), "cpu_s": round(self.spent["cpu_s"] + end["cpu_s"], 3)}
        self._since = None
        self.saw(end.get("peak_mem", 0))

    def _run_s(self) -> float:
        return float(self.spent["run_s"]) + (0.0 if self._since is None else time.monotonic() - self._since)
