"""Watches one run of a program until it is ready."""

import os
import signal
from collections.abc import Callable

from meshctl.base.clock import boottime
from meshctl.runtime.keeper import linux, probes, procs
from meshctl.runtime.keeper.hook import Hook
from meshctl.runtime.keeper.host import Host
from meshctl.runtime.keeper.loop import Alarm, Callback
from meshctl.runtime.keeper.tree import Tree
from meshctl.runtime.keeper.wire import Message

_SETTLE_S = 1.0  # with no check, a program is ready once it has run this long


class Readiness:
    """Checks go on after `on_late`, which gets the tail of the output. Neither callback is called after `cancel`."""

    def __init__(
        self,
        host: Host,
        launch: Message,
        tree: Tree,
        contested_port: int | None,
        on_ready: Callback,
        on_late: Callable[[str], None],
    ) -> None:
        self._host = host
        self._launch = launch
        self._tree = tree
        self._contested_port = contested_port
        self._on_ready = on_ready
        self._on_late = on_late
        self._began = boottime()
        self._cancelled = False
        self._hook: Hook | None = None
        self._prober: int | None = None
        self._next_check = Alarm(host.loop, self._check)
        self._next_check.after(0 if launch["ready"] else _SETTLE_S)
        self._late = Alarm(host.loop, lambda: tree.ask_for_output(self._run_late))
        if launch["ready"]:
            self._late.after(launch["ready_timeout"])

    def cancel(self) -> None:
        self._cancelled = True
        self._next_check.cancel()
        self._late.cancel()
        if self._hook:
            self._hook.kill()
        if self._prober:
            procs.send_signal([self._prober], signal.SIGKILL)

    def _run_late(self, output: str) -> None:
        if not self._cancelled:
            self._on_late(output)

    def _check(self) -> None:
        ready = self._launch["ready"]
        try:
            if not ready:
                self._conclude(True)
            elif ready["command"]:
                timeout_s = self._launch["ready_timeout"]
                self._hook = Hook(self._host, self._launch, ready["command"], timeout_s, self._take_hook)
            else:
                keeper = os.getpid()
                self._prober = self._host.fork(lambda: self._probe(keeper), on_exit=self._take_prober)
        except OSError:  # out of processes or files, for now
            self._conclude(False)

    def _probe(self, keeper: int) -> None:
        linux.die_with(keeper)
        probes.wait_until_ready(self._launch["ready"], self._contested_port, self._tree.enclosure.pids)

    def _take_hook(self, status: int | None, _output: str) -> None:
        self._conclude(status == 0)

    def _take_prober(self, status: int, cpu_s: float) -> None:
        self._host.spent_cpu_s += cpu_s
        self._conclude(status == 0)

    def _conclude(self, ready: bool) -> None:
        self._hook = self._prober = None
        if self._cancelled:
            return
        if ready:
            self._on_ready()
        else:
            self._next_check.after(probes.pause_s(boottime() - self._began, shortest_s=0.01))
