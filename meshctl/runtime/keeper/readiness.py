"""Watches one run of a program until it is ready and, with `unhealthy_after`, from then on."""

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
_CHECKS_TO_A_VERDICT = 4
_LONGEST_PAUSE_S = 2.0


class _Check:
    """A launch's `ready` check, one try at a time. `on_done` gets None if the try could not be made."""

    def __init__(
        self, host: Host, launch: Message, probe: Callable[[], bool], on_done: Callable[[bool | None], None]
    ) -> None:
        self._host, self._launch, self._probe, self._on_done = host, launch, probe, on_done
        self._hook: Hook | None = None
        self._prober: int | None = None
        self.cancelled = False

    def begin(self, timeout_s: float) -> None:
        """The timeout is for a command."""
        try:
            if command := self._launch["ready"]["command"]:
                self._hook = Hook(self._host, self._launch, command, timeout_s, self._take_hook)
            else:
                keeper = os.getpid()
                self._prober = self._host.fork(lambda: self._run_probe(keeper), on_exit=self._take_prober)
        except OSError:  # out of processes or files, for now
            self._conclude(None)

    def cancel(self) -> None:
        self.cancelled = True
        if self._hook:
            self._hook.kill()
        if self._prober:
            procs.send_signal([self._prober], signal.SIGKILL)

    def _run_probe(self, keeper: int) -> None:
        linux.die_with(keeper)
        os._exit(not self._probe())

    def _take_hook(self, status: int | None, _output: str) -> None:
        self._conclude(None if self._hook and self._hook.could_not_run else status == 0)

    def _take_prober(self, status: int, cpu_s: float) -> None:
        self._host.spent_cpu_s += cpu_s
        self._conclude(status == 0)

    def _conclude(self, passed: bool | None) -> None:
        self._hook = self._prober = None
        if not self.cancelled:
            self._on_done(passed)


class Readiness:
    """Checks go on after `on_late`, which gets the tail of the output. No callback is called after `cancel`."""

    def __init__(
        self,
        host: Host,
        launch: Message,
        tree: Tree,
        contested_port: int | None,
        on_ready: Callback,
        on_late: Callable[[str], None],
        on_unhealthy: Callback,
    ) -> None:
        self._launch, self._tree, self._contested_port = launch, tree, contested_port
        self._on_ready, self._on_late = on_ready, on_late
        self._began = boottime()
        self._check = _Check(host, launch, self._probe, self._conclude)
        self._next_check = Alarm(host.loop, self._begin_check if launch["ready"] else on_ready)
        self._next_check.after(0 if launch["ready"] else _SETTLE_S)
        self._late = Alarm(host.loop, lambda: tree.ask_for_output(self._run_late))
        self._unhealthy = Alarm(host.loop, on_unhealthy)
        if launch["ready"]:
            self._late.after(launch["ready_timeout"])

    def cancel(self) -> None:
        for part in (self._check, self._next_check, self._late, self._unhealthy):
            part.cancel()

    def _run_late(self, output: str) -> None:
        if self._check.cancelled:
            return
        if limit_s := self._launch.get("unhealthy_after"):
            self._unhealthy.at(self._began + limit_s)
        self._on_late(output)

    def _begin_check(self) -> None:
        self._check.begin(self._launch["ready_timeout"])

    def _probe(self) -> bool:
        probes.wait_until_ready(self._launch["ready"], self._contested_port, self._tree.enclosure.pids)
        return True

    def _conclude(self, ready: bool | None) -> None:
        if ready:
            self._on_ready()
        else:
            self._next_check.after(probes.pause_s(boottime() - self._began, shortest_s=0.01))


class Health:
    """Watches a run that has been ready. `on_check` is told whether it passes. No callback is called after `cancel`.

    The time to a verdict counts from when a failure is seen, so a machine that wakes from a suspend condemns nothing.
    """

    def __init__(self, host: Host, launch: Message, on_check: Callable[[bool], None], on_unhealthy: Callback) -> None:
        self._limit_s: float = launch["unhealthy_after"]
        self._pause_s = min(self._limit_s / _CHECKS_TO_A_VERDICT, _LONGEST_PAUSE_S)
        self._on_check = on_check
        self._check = _Check(host, launch, lambda: probes.passes(launch["ready"]), self._conclude)
        self._next_check = Alarm(host.loop, self._begin_check)
        self._overdue = Alarm(host.loop, lambda: self._fail(for_s=self._limit_s / 2))
        self._unhealthy = Alarm(host.loop, on_unhealthy)
        self._next_check.after(self._pause_s)

    def cancel(self) -> None:
        for part in (self._check, self._next_check, self._overdue, self._unhealthy):
            part.cancel()

    def _begin_check(self) -> None:
        self._overdue.after(self._limit_s / 2)
        self._check.begin(self._limit_s)

    def _conclude(self, passed: bool | None) -> None:
        self._overdue.cancel()
        self._next_check.after(self._pause_s)
        if passed is False:
            self._fail(for_s=0.0)
            return
        self._unhealthy.cancel()  # a check that cannot be made says nothing of the program, and no restart mends it
        if passed:
            self._on_check(True)

    def _fail(self, for_s: float) -> None:
        if not self._unhealthy.pending:
            self._unhealthy.after(self._limit_s - for_s)
        self._on_check(False)
