"""What a warden checks each second, where no cgroup does it. A tree that needs no check is never woken for one."""

import contextlib

from meshctl.runtime.keeper import limits, priority, procs
from meshctl.runtime.keeper.cgroups import Paths
from meshctl.runtime.keeper.enclosure import Enclosure
from meshctl.runtime.keeper.loop import Alarm, Callback, Loop
from meshctl.runtime.keeper.wire import Message

_EVERY_S = 1.0
_RETRY_S = 0.11


class Patrol:
    def __init__(self, loop: Loop, launch: Message, paths: Paths, enclosure: Enclosure, kill: Callback) -> None:
        self._paths, self._enclosure, self._kill = paths, enclosure, kill
        self._mem_limit: int | None = launch.get("mem_limit")
        self._demoted = bool(launch.get("yields"))
        self._sessions: set[int] = set()  # that have been demoted
        self._over_limit = False
        self._next = Alarm(loop, self._check)

    def begin(self) -> None:
        """At the exec, and no sooner: on a busy machine the steps before it would take seconds at idle weight."""
        if self._demoted:
            with contextlib.suppress(OSError):
                limits.set_idle(self._paths, idle=True)
        if self._minds_sessions():
            self._demote_new_sessions()
        if self._mem_limit is not None or self._minds_sessions():
            self._next.after(_RETRY_S)  # a daemon detaches in its first moments

    def ran_out_of_memory(self) -> bool:
        return self._over_limit or limits.oom_kills(self._paths) > 0

    def hasten_exit(self) -> None:
        """At idle priority beside a busy owner, a program could not save its state before `stop_timeout`."""
        if self._demoted:
            self._demoted = False
            with contextlib.suppress(OSError):
                limits.set_idle(self._paths, idle=False)
            priority.restore(self._enclosure.pids())

    def demote_again(self) -> None:
        """For a tree that stands still, and is to run on after `hasten_exit`."""
        self._demoted, self._sessions = True, set()
        priority.demote_all(self._enclosure.pids())
        self.begin()

    def _minds_sessions(self) -> bool:
        return self._demoted and not limits.has_controller(self._paths, "cpu") and procs.has_autogroups()

    def _check(self) -> None:
        settled = not self._minds_sessions() or self._demote_new_sessions()
        self._next.after(_EVERY_S if settled else _RETRY_S)
        if self._mem_limit is not None and self._exceeds(self._mem_limit):
            self._over_limit = True
            self._kill()

    def _demote_new_sessions(self) -> bool:
        sessions = {found.session: found.pid for found in procs.stats(self._enclosure.recent_pids())}
        self._sessions = {id for id, pid in sessions.items() if id in self._sessions or priority.demote_session(pid)}
        return len(self._sessions) == len(sessions)

    def _exceeds(self, limit: int) -> bool:
        if limits.has_controller(self._paths, "memory"):
            return self.ran_out_of_memory()  # v1 kills one process, and leaves the rest of the tree
        # Resident sizes are cheap to read, but count shared pages once for each process.
        return self._enclosure.mem() > limit and sum(map(procs.private_share, self._enclosure.pids())) > limit
