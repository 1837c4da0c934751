"""What all parts of one keeper share."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable

from meshctl.runtime.keeper import linux
from meshctl.runtime.keeper.cgroups import Paths
from meshctl.runtime.keeper.loop import Callback, Loop


class Host:
    def __init__(self, cgroup_stems: Paths) -> None:
        self.loop = Loop()
        self.cgroup_stems = cgroup_stems
        self.children: dict[int, Callable[[int, float], None] | None] = {}
        self.spent_cpu_s = 0.0  # by whatever has ended and belongs to no entry
        self.hook_meters: set[Callable[[], tuple[float, int]]] = set()
        self.changed: set[str] = set()  # the entries of which the agent has yet to hear
        self.chores: list[Callback] = []  # done once the agent has been told the news
        self.stopping = False
        self.loop.on_signal(signal.SIGCHLD, self._reap)

    def fork(
        self, work: Callback, keep_fds: Iterable[int] = (), on_exit: Callable[[int, float], None] | None = None
    ) -> int:
        """`on_exit` is given the child's wait status and CPU time."""
        pid = linux.fork_to(work, keep_fds)
        self.children[pid] = on_exit
        return pid

    def do_chores(self) -> None:
        while self.chores:
            self.chores.pop()()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status, use = os.wait4(-1, os.WNOHANG)
                if not pid:
                    return
                if on_exit := self.children.pop(pid, None):
                    on_exit(status, use.ru_utime + use.ru_stime)
