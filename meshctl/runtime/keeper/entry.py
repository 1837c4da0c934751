"""One launch, through its restarts.

    starting -> running      it is ready
    running -> starting      with `unhealthy_after`: a check has failed
    starting, running -> backoff -> starting    its tree ended unasked, or was ended as unhealthy
    starting, running -> done | failed          a job exited 0, or is out of restarts or of time
    any of those not over -> stopping -> stopped    on request, and never to anything else

While there is any reason to be frozen, nothing is started, and neither readiness nor health is timed.
"""

import contextlib
import signal

from meshctl.base.clock import boottime
from meshctl.runtime.keeper import affinity, cgroups, limits, probes, records
from meshctl.runtime.keeper.host import Host
from meshctl.runtime.keeper.loop import Alarm
from meshctl.runtime.keeper.meter import Meter
from meshctl.runtime.keeper.output import last_line
from meshctl.runtime.keeper.readiness import Health, Readiness
from meshctl.runtime.keeper.stillness import Stillness
from meshctl.runtime.keeper.tree import Tree
from meshctl.runtime.keeper.wire import SNAPSHOT, Message

FENCE = "fence"

_FIRST_BACKOFF_S = 0.1
_LONGEST_BACKOFF_S = 30.0
_STABLE_S = 10.0  # a run this long resets the back-off
_FAILING = "its ready check fails"


def new_record(launch: Message, key: str) -> Message:
    status = {name: launch[name] for name in ("id", "lineage", "epoch", "generation", "fence_s")}
    status["on_owner"] = launch.get("on_owner", "move")
    status["hiding"] = launch.get("hiding", "")
    status["setup_dir"] = launch.get("setup_dir")
    status["round"] = launch.get("round", 0)
    status |= {name: launch.get(name, []) for name in ("cores", "gpus")}
    status |= {"state": "starting", "restarts": 0, "was_ready": False, "started_at": None}
    return {"launch": launch, "key": key, "status": status, "holds": [], "failures": 0, "tree": None}


class Entry:
    _is_killed_when_fenced_and_forsaken = True  # by a keeper that died, or that shuts down

    def __init__(self, host: Host, record: Message) -> None:
        self.launch: Message = record["launch"]
        self.key: str = record["key"]
        self.status: Message = record["status"]  # the fields of a Process
        self._host = host
        self._holds: set[str] = set(record["holds"]) - {SNAPSHOT}
        self._failures: int = record["failures"]
        self._tree = Tree.adopt(host, record["tree"], self._take_report) if record["tree"] else None
        self._confirmed_at = 0.0
        self._watch: Readiness | Health | None = None
        # Of the present run.
        self._has_been_ready: bool = record.get("has_been_ready", self.status["state"] == "running")
        self._is_unhealthy: bool = record.get("is_unhealthy", False)
        self._contested_port: int | None = None
        self._ended_cpu_s = 0.0
        self._run_began = boottime()
        self._backoff_s = _FIRST_BACKOFF_S
        self._backoff = Alarm(host.loop, self.advance)
        self._expiry = Alarm(host.loop, self.advance)
        self.stillness = Stillness(host.loop, self.advance)
        self._meter = Meter(record, Alarm(host.loop, self.advance))
        self._unsaved = False
        self._remap_at_exec = False
        if self._tree and self.status["fence_s"] is not None and self._is_killed_when_fenced_and_forsaken:
            self._tree.kill()
        if self._tree and (self.status["state"] == "stopping" or self._is_unhealthy):
            self._ask_to_exit(self._tree)

    @property
    def over(self) -> bool:
        return self.status["state"] in ("stopped", "done", "failed")

    @property
    def longest_stop_s(self) -> float:
        return float(self.launch["stop_timeout"])

    def checkpoint(self, key: str, purpose: str) -> Message | None:
        """Is asked again, with the same key, until it answers."""
        return {"obstacle": None}

    def stop(self, *, kill: bool = False, for_good: bool = False) -> None:
        if self.over:
            return
        self._holds.clear()  # so that it can exit cleanly
        self.stillness.drop()
        self._set(state="stopping" if self._tree else "stopped")
        if self._tree is None:
            self._set(stopped_at=self.status.get("stopped_at") or boottime())
        elif kill:
            self._tree.kill()
        else:
            self._ask_to_exit(self._tree)
        self.advance()

    def hold(self, reason: str, held: bool) -> None:
        if not self.over and self.status["state"] != "stopping" and held != (reason in self._holds):
            self._holds ^= {reason}
            self._unsaved = True
            self.advance()

    def is_still(self) -> bool:
        return self._tree is None or (bool(self.status["frozen"]) and self._tree.enclosure.is_still())

    def hold_still(self, limit_s: float) -> bool:
        """Is asked again until it says that the tree is still."""
        tree = self._tree
        if not self.stillness.holds:
            is_settled = tree is None or (tree.would_stay_frozen and (self.status.get("pid") or self.status["frozen"]))
            if self.status["state"] == "stopping" or self._host.stopping or not is_settled:
                return False
            self.stillness.begin(limit_s)
        return tree is None or tree.enclosure.is_still()

    def set_fence(self, fence_s: float | None) -> None:
        self._set(fence_s=fence_s)
        self.advance()

    def set_cores(self, cores: list[int], cpus: list[int]) -> None:
        """`cpus` spells out `cores`, which may be empty for all."""
        self.launch = self.launch | {"cpus": cpus}
        if self._tree and self.status.get("pid"):
            affinity.remap(self._tree.identity["cgroups"], self._tree.enclosure, cpus)
        elif self._tree:  # its warden was forked with the old ones
            self._remap_at_exec = True
        self._set(cores=cores)
        self.advance()

    def pids(self) -> list[int]:
        return self._tree.enclosure.recent_pids() if self._tree else []

    def confirm(self, read_began: float) -> None:
        self._confirmed_at = max(self._confirmed_at, read_began)
        self.advance()

    @property
    def unconfirmed_s(self) -> float:
        return boottime() - self._confirmed_at

    def measure(self) -> tuple[float, int]:
        cpu_s, mem = self._tree.measure() if self._tree else (0.0, 0)
        self._meter.saw(mem)
        return self._ended_cpu_s + cpu_s, mem

    def throttled_s(self) -> float:
        limited = self.launch.get("cpu_limit") is not None
        return limits.throttled_s(self._tree.identity["cgroups"]) if self._tree and limited else 0.0

    def advance(self) -> None:
        """Brings the tree, the timers and the record in line with what is now wanted."""
        deadline = self._deadline()
        fenced = deadline is not None and boottime() >= deadline
        reasons = self._holds.union([FENCE] * fenced, [SNAPSHOT] * self.stillness.is_long)
        frozen = [] if self.over else sorted(reasons)
        is_held = bool(frozen) or self.stillness.holds
        self._set(frozen=frozen)
        self._expiry.cancel()
        if self.over:
            self._backoff.cancel()
        elif deadline is not None and not fenced:
            self._expiry.at(deadline)
        self._keep_time()
        if not (self._tree or self.over or is_held or self._backoff.pending or self._host.stopping):
            self._begin_run()
        if self._tree and fenced and self._host.stopping and self._is_killed_when_fenced_and_forsaken:
            self._tree.kill()  # nobody is left to lift the fence
        elif self._tree:
            self._tree.allow(deadline, hold=is_held)
        self._watch_run()
        self._save_or_drop()

    def _keep_time(self) -> None:
        self._meter.count(running=bool(self.status.get("pid")) and not self.status["frozen"])
        if self._meter.is_out_of_time and not self.over and self.status["state"] != "stopping":
            if self._tree:
                self._ask_to_exit(self._tree, sync=True)
            else:
                self._fail_out_of_time()

    def _fail_out_of_time(self) -> None:
        self._set(state="failed", frozen=[], spent=self._meter.spent)
        self._explain(f"it has run for its time_limit of {self.launch['time_limit']:g} s")

    def _deadline(self) -> float | None:
        if self.status["fence_s"] is None:
            return None
        return self._confirmed_at and self._confirmed_at + float(self.status["fence_s"])

    def _set(self, **changes: object) -> None:
        if self.status | changes != self.status:
            self.status = self.status | changes
            self._unsaved = True
            self._host.changed.add(self.launch["id"])

    def _explain(self, reason: str | None, output: str = "") -> None:
        self._set(reason=reason, last_output=last_line(output) or None)

    def _save(self) -> None:
        record: Message = {"launch": self.launch, "key": self.key, "status": self.status, "holds": sorted(self._holds)}
        record |= {"failures": self._failures, "tree": self._tree and self._tree.identity}
        record |= {"has_been_ready": self._has_been_ready, "is_unhealthy": self._is_unhealthy}
        record["meter"] = self._meter.saved
        records.save(self.status["id"], record, durable=self.status["state"] in ("done", "failed"))
        self._unsaved = False

    def _save_or_drop(self) -> None:
        try:
            if self._unsaved:
                self._save()
        except OSError:
            # With a tree, the old record still finds it. Without, it would have a later keeper restart the program.
            if self._tree is None:
                records.remove(self.status["id"])

    def _begin_run(self) -> None:
        self._run_began = boottime()
        self._set(state="starting", restarts=self.status["restarts"] + (self.status["state"] == "backoff"))
        port = self.launch["ready"] and probes.local_port(self.launch["ready"])
        self._contested_port = port if port and probes.accepts(port) else None
        try:
            self._tree = Tree.fork(self._host, self.launch, self._take_report, hook=False)
            self._save()
            cgroups.create(self._tree.identity["cgroups"])
            limits.impose(self.launch, self._tree.identity["cgroups"])
            affinity.confine(self._tree.identity["cgroups"], self.launch["cpus"])
        except OSError as error:
            if self._tree:
                self._tree.discard()
            self._end_run({"code": None, "error": f"cannot start: {error}", "at": boottime(), "cpu_s": 0.0})

    def _take_report(self, report: Message) -> None:
        if "end" in report:
            self._end_run(report["end"])
        else:
            started_at = self.status["started_at"] or report.get("started_at")
            self._set(pid=report["pid"], started_at=started_at, stopped_at=None)
            if self._remap_at_exec and self._tree:
                self._remap_at_exec = False
                with contextlib.suppress(OSError):  # a core has gone offline
                    affinity.remap(self._tree.identity["cgroups"], self._tree.enclosure, self.launch["cpus"])
            if report.get("crashed") and self._tree:
                self._ask_to_exit(self._tree)  # or helpers would keep a dead program from being restarted
        self.advance()

    def _ask_to_exit(self, tree: Tree, *, sync: bool = False) -> None:
        tree.stop(signal.Signals[self.launch["stop_signal"]], self.launch["stop_timeout"], sync=sync)

    def _end_run(self, end: Message) -> None:
        self._tree = None
        self._ended_cpu_s += end["cpu_s"]
        was_cut_off = self._meter.is_out_of_time and not end.get("unasked")
        self._meter.end_run(end)
        self._set(pid=None, stopped_at=end["at"], exit_code=None if end["error"] else end["code"])
        if self.launch["job"]:
            self._set(spent=self._meter.spent)
        succeeded = self.launch["job"] and end["code"] == 0 and not any(map(end.get, ("error", "orphaned", "oom")))
        # A stop that comes while a job's results are being synced is too late.
        if self.status["state"] == "stopping" and not (succeeded and end.get("unasked")):
            self._set(state="stopped")
            self._explain(None)
        elif was_cut_off:
            self._fail_out_of_time()
        elif self._is_unhealthy:  # whatever its status: a job that is asked to exit is not done
            self._retry_or_fail()
        elif succeeded:
            self._set(state="done", was_ready=True, unready=False)
            self._explain(None)
        elif end.get("orphaned"):  # not the program's fault
            self._set(state="stopped" if self.launch.get("round") else "backoff")
            self._explain("killed, as its keeper died")
        else:
            self._set(unready=not self.status["was_ready"])
            is_a_failed_start = self.launch.get("setup_for") or not self._has_been_ready
            self._explain(self._why_ended(end), end.get("output", "") if is_a_failed_start else "")
            self._forgive_if_stable(boottime() - self._run_began)
            self._retry_or_fail()
        self._has_been_ready = self._is_unhealthy = False

    def _why_ended(self, end: Message) -> str:
        if not end.get("oom"):
            return str(end["error"] or _describe_exit(end["code"]))
        limit = self.launch["mem_limit"]
        return "killed: out of memory" + ("" if limit is None else f" (mem_limit is {limit / 2**20:g} MiB)")

    def _forgive_if_stable(self, ran_s: float) -> None:
        if ran_s >= _STABLE_S:
            self._backoff_s = _FIRST_BACKOFF_S

    def _retry_or_fail(self) -> None:
        self._failures += 1
        if self.launch["job"] and self._failures > self.launch["max_restarts"]:
            self._set(state="failed", frozen=[])
            return
        self._set(state="backoff")
        self._backoff.after(self._backoff_s)
        self._backoff_s = min(self._backoff_s * 2, _LONGEST_BACKOFF_S)

    def _watch_run(self) -> None:
        wanted = self._wanted_watch()
        if self._watch and type(self._watch) is not wanted:
            self._watch.cancel()
            self._watch = None
        if self._watch or not self._tree:
            return
        if wanted is Health:
            self._watch = Health(self._host, self.launch, self._take_check, self._fail_checks)
        elif wanted is Readiness:
            callbacks = self._become_ready, self._run_late, self._fail_to_start
            self._watch = Readiness(self._host, self.launch, self._tree, self._contested_port, *callbacks)

    def _wanted_watch(self) -> type[Readiness | Health] | None:
        runs = self.status["state"] in ("starting", "running") and self.status.get("pid") and not self.status["frozen"]
        if not runs or self._is_unhealthy:
            return None
        if not self._has_been_ready:
            return Readiness
        return Health if self.launch.get("unhealthy_after") else None

    def _become_ready(self) -> None:
        if self.status.get("reason") in (self._why_late(), _FAILING):
            self._explain(None)
        self._has_been_ready = True
        self._set(state="running", was_ready=True, unready=False)
        self.advance()

    def _take_check(self, passed: bool) -> None:
        if passed:
            self._become_ready()
        else:
            self._set(state="starting")
            self._explain(_FAILING)
            self.advance()

    def _fail_checks(self) -> None:
        limit_s = self.launch["unhealthy_after"]
        self._forgive_if_stable(boottime() - self._run_began - limit_s)
        self._end_as_unhealthy(f"its ready check failed for {limit_s:g} s")

    def _fail_to_start(self) -> None:
        self._end_as_unhealthy(self._why_late())

    def _end_as_unhealthy(self, why: str) -> None:
        self._is_unhealthy = True
        self._set(reason=f"unhealthy: {why}", times_unhealthy=self.status.get("times_unhealthy", 0) + 1)
        if self._tree:
            self._ask_to_exit(self._tree, sync=self.launch["job"])
        self.advance()

    def _run_late(self, output: str) -> None:
        self._set(unready=not self.status["was_ready"])
        self._explain(self._why_late(), output)
        self.advance()

    def _why_late(self) -> str:
        taken = f"; port {self._contested_port} was taken before it started" if self._contested_port else ""
        return f"not ready after {self.launch['ready_timeout']:g} s{taken}"


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"killed by {next((known.name for known in signal.Signals if known == -code), f'signal {-code}')}"
