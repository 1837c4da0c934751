"""Putting a guest behind the machine's owner, by the means that need neither root nor a cgroup."""

import contextlib
import os

from meshctl.runtime.keeper import cgroups, linux, procs

_NICEST = 19
_FIRST_TO_GO = 1000


def demote_session(pid: int) -> bool:
    """With autogroups, sessions share the CPU equally, and a process's priority counts only within its own.

    Returns False if it is worth another try: the kernel takes one such change in 100 ms from all who are not root.
    """
    return _nice_session(pid, _NICEST)


def demote(pid: int) -> None:
    cgroups.write(f"/proc/{pid}/oom_score_adj", str(_FIRST_TO_GO))
    for thread in procs.threads(pid):
        with contextlib.suppress(OSError):  # a sandbox may filter the call
            linux.set_io_idle(thread, idle=True)
        os.setpriority(os.PRIO_PROCESS, thread, _NICEST)
        with contextlib.suppress(OSError):
            os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))


def demote_all(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):  # it has ended since
            demote(pid)


def restore(pids: list[int], *, fully: bool = False) -> None:
    """As far as this user may: only root can raise a thread's CPU priority again. `fully`: for one that stays."""
    for pid in pids if fully else ():
        with contextlib.suppress(OSError):
            cgroups.write(f"/proc/{pid}/oom_score_adj", "0")
    for session in {found.session: found.pid for found in procs.stats(pids)}.values():
        _nice_session(session, 0)
    for thread in (thread for pid in pids for thread in procs.threads(pid)):
        with contextlib.suppress(OSError):
            linux.set_io_idle(thread, idle=False)
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread, 0)
            os.sched_setscheduler(thread, os.SCHED_OTHER, os.sched_param(0))


def _nice_session(pid: int, nice: int) -> bool:
    try:
        cgroups.write(f"/proc/{pid}/autogroup", str(nice))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
