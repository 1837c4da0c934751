"""The keeper's handle on one warden and its process tree."""

import json
import os
import signal
import socket
from collections.abc import Callable

from meshctl.base.clock import boottime
from meshctl.runtime.keeper import cgroups, files, limits, procs
from meshctl.runtime.keeper.enclosure import enclose
from meshctl.runtime.keeper.host import Host
from meshctl.runtime.keeper.loop import Alarm, Channel
from meshctl.runtime.keeper.memory.warden import MemoryWarden
from meshctl.runtime.keeper.spawn import TREE_VARIABLE
from meshctl.runtime.keeper.warden import Warden
from meshctl.runtime.keeper.wire import Message

_SWEEP_S = 0.01
_ANSWER_S = 2.0


class Tree:
    """`on_report` gets the warden's reports. The last has the key "end", and comes when no process is left."""

    def __init__(
        self, host: Host, identity: Message, warden: socket.socket | None, on_report: Callable[[Message], None]
    ) -> None:
        self.identity = identity  # all that a later keeper needs to find the tree again
        self.enclosure = enclose(identity["warden"], identity["cgroups"])
        self._host = host
        self._on_report = on_report
        self._order: Message = {"deadline": None, "hold": True, "signal": None, "kill": False}
        self._allowed: tuple[float | None, bool] | None = None
        self._thawed: float | None = None  # the last thaw that the warden has obeyed
        self._cpu_s = 0.0
        self._patience = Alarm(host.loop, self.kill)
        self._sweeper = Alarm(host.loop, self._sweep)
        self._on_output: Callable[[str], None] | None = None
        self._unanswered = Alarm(host.loop, lambda: self._take_output(""))
        self._channel = warden and Channel(host.loop, warden, self._take_report, self._sweep)
        if warden is None:
            self._sweeper.after(0)

    @classmethod
    def fork(cls, host: Host, launch: Message, on_report: Callable[[Message], None], *, hook: bool) -> "Tree":
        """Forks a warden, which starts the command only when it is told to."""
        token = os.urandom(8).hex()
        paths = {} if hook else limits.paths_for(launch, host.cgroup_stems, token)
        ours, theirs = socket.socketpair()
        keeps_memory = bool(launch.get("keeps_memory") and (not hook or launch.get("trial")))
        warden = MemoryWarden if keeps_memory else Warden
        with theirs, socket.socket(socket.AF_UNIX) if hook else files.listen(f"{token}.sock") as listener:
            pid = host.fork(
                lambda: warden(launch, token, paths, theirs, None if hook else listener).run(),
                keep_fds=[theirs.fileno(), listener.fileno()],
            )
        found = procs.stat(pid)
        identity = {"token": token, "warden": pid, "started": found and found.started, "cgroups": paths}
        identity |= {"tells_of_thaws": True, "keeps_memory": keeps_memory}
        return cls(host, identity, ours, on_report)

    @classmethod
    def adopt(cls, host: Host, identity: Message, on_report: Callable[[Message], None]) -> "Tree":
        """Takes up a tree that an earlier keeper of this boot recorded."""
        warden = socket.socket(socket.AF_UNIX)
        warden.setblocking(False)
        if warden.connect_ex(files.find(f"{identity['token']}.sock")) == 0:
            return cls(host, identity, warden, on_report)
        warden.close()
        return cls(host, identity, None, on_report)

    def allow(self, deadline: float | None, hold: bool) -> None:
        """Lets the tree run until `deadline`, or holds it frozen."""
        if self._allowed == (deadline, hold):
            return
        self._allowed = deadline, hold
        # CRIU may be at work in a tree that keeps its memory, and only the warden knows.
        if hold and not self._order["kill"] and self._warden() and not self.identity.get("keeps_memory"):
            self.enclosure.freeze()  # the warden does so too, but may be held up writing the log
        if self._order["hold"] and not hold:
            self._order["thaw"] = boottime()
        self._send(deadline=deadline, hold=hold)

    @property
    def would_stay_frozen(self) -> bool:
        """Not so while an order is on its way that makes the warden thaw it."""
        is_thawing = self.identity.get("tells_of_thaws") and self._order.get("thaw") != self._thawed
        return not (is_thawing or (self._order["signal"] and not self._order["hold"]))

    def stop(self, number: int, timeout_s: float, *, sync: bool, unwilling: bool = False) -> None:
        """The signal waits while the tree is frozen; the timeout does not.

        `sync`: a job's result may follow. `unwilling`: its memory was to be kept, and counts as lost.
        """
        if self._order["signal"] is None:
            self._patience.after(timeout_s)
            self._send(signal=number, sync=sync or self._host.stopping, unwilling=unwilling)

    def ask_for_checkpoint(self, key: str, purpose: str, *, may_stir: bool) -> None:
        self._send(checkpoint=[key, purpose], may_stir=may_stir)

    def kill(self) -> None:
        self._send(kill=True)

    def ask_for_output(self, on_output: Callable[[str], None]) -> None:
        """For the tail so far. It is empty if the warden is stuck, or too old to be asked."""
        self._on_output = on_output
        self._unanswered.after(_ANSWER_S)
        self._send(asked=boottime())

    def discard(self) -> None:
        """Lets go of a tree that was never allowed to start. Its warden exits, and there is no report."""
        if self._channel:
            self._channel.close()
        self._clean_up()

    def measure(self) -> tuple[float, int]:
        """CPU seconds, the warden's included, and bytes of memory."""
        warden = self._warden()
        if warden is None:
            return self._cpu_s, 0
        self._cpu_s = max(self._cpu_s, warden.own_cpu_s + self.enclosure.cpu_s())
        return self._cpu_s, self.enclosure.mem()

    def _send(self, **changes: object) -> None:
        self._order |= changes
        if self._channel:
            self._channel.send(self._order)
        if warden := self._warden():
            procs.send_signal([warden.pid], signal.SIGCONT)  # a stopped warden would ignore its orders

    def _warden(self) -> procs.Stat | None:
        found = procs.stat(self.identity["warden"])
        return found if found and found.alive and found.started == self.identity["started"] else None

    def _take_report(self, report: Message) -> None:
        if "end" in report:
            self._finish(report["end"])
        elif "output" in report:
            self._take_output(report["output"])
        elif "thawed" in report:
            self._thawed = report["thawed"]
        else:
            self._on_report(report)

    def _take_output(self, output: str) -> None:
        self._unanswered.cancel()
        on_output, self._on_output = self._on_output, None
        if on_output:
            on_output(output)

    def _finish(self, end: Message) -> None:
        if self._channel:
            self._channel.close()
        self._patience.cancel()
        counted = self.enclosure.cpu_s() if self.identity["cgroups"] else 0.0
        self._host.chores.append(self._clean_up)
        self._on_report({"end": end | {"cpu_s": max(self._cpu_s, counted, end["cpu_s"])}})

    def _clean_up(self) -> None:
        cgroups.remove(self.identity["cgroups"])
        for suffix in ("sock", "end"):
            files.remove(f"{self.identity['token']}.{suffix}")

    def _sweep(self) -> None:
        """The warden is gone. Unless it left word of the tree's end, whatever is left of the tree is killed."""
        try:
            end = json.loads(procs.read(files.find(f"{self.identity['token']}.end")))
        except ValueError:
            strays = self._strays()
            procs.send_signal(strays, signal.SIGKILL)
            if self.identity["cgroups"]:
                self.enclosure.kill()
            if strays:
                self._sweeper.after(_SWEEP_S)
                return
            end = {"code": -signal.SIGKILL, "error": None, "at": boottime(), "cpu_s": 0.0}
        self._finish(end)

    def _strays(self) -> set[int]:
        strays = {self.identity["warden"]} if self._warden() else set()
        if self.identity["cgroups"]:
            return strays | set(self.enclosure.pids())
        mark = f"{TREE_VARIABLE}={self.identity['token']}".encode()
        living = [found for found in procs.stats(procs.all_pids()) if found.alive]
        for found in living:
            orphan = found.parent == os.getpid() and found.pid not in self._host.children
            if orphan or mark in procs.read(f"/proc/{found.pid}/environ").split(b"\0"):
                strays.add(found.pid)
        while children := {found.pid for found in living if found.parent in strays} - strays:
            strays |= children
        return strays - {os.getpid()}
