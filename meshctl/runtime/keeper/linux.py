"""The system calls that Python 3.11 does not wrap, or not in every build."""

import ctypes
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable

_libc = ctypes.PyDLL(None, use_errno=True)  # PyDLL keeps the GIL, which matters across clone3

CLONE_NEWTIME, CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWPID = 1 << 7, 1 << 17, 1 << 28, 1 << 29
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_REMOUNT = 1, 2, 4, 32
MS_BIND, MS_REC, MS_SLAVE = 1 << 12, 1 << 14, 1 << 19

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_TFD_TIMER_ABSTIME = 1
_MFD_CLOEXEC = 1
_SYS_CLONE3 = 435
_CLONE_INTO_CGROUP = 1 << 33
_LONGEST_TIMER_S = 2**31 - 1
_SYS_IOPRIO_SET = {"x86_64": 251, "aarch64": 30, "riscv64": 30, "loongarch64": 30, "ppc64le": 273, "s390x": 282}
_SYS_IOPRIO_SET_32 = {"x86_64": 289, "i686": 289, "aarch64": 314, "armv6l": 314, "armv7l": 314, "armv8l": 314}
_IOPRIO_WHO_PROCESS = 1
_IOPRIO_IDLE = 3 << 13


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def become_subreaper(name: str) -> None:
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)))
    _checked(_libc.prctl(_PR_SET_NAME, name.encode()))


def die_with(parent: int, number: int = signal.SIGKILL) -> None:
    _checked(_libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number)))
    if os.getppid() != parent:
        os._exit(1)


def gain_no_privileges() -> None:
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def file_in_memory(name: bytes) -> int:
    return _checked(_libc.memfd_create(name, _MFD_CLOEXEC))


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def join_namespace(path: str) -> None:
    with open(path, "rb") as namespace:
        _checked(_libc.setns(namespace.fileno(), 0))


def mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    _checked(_libc.mount(*paths, ctypes.c_ulong(flags), options.encode() or None))


def set_io_idle(thread: int, *, idle: bool) -> None:
    number = (_SYS_IOPRIO_SET if sys.maxsize > 2**32 else _SYS_IOPRIO_SET_32).get(os.uname().machine, -1)
    _checked(_libc.syscall(*map(ctypes.c_long, (number, _IOPRIO_WHO_PROCESS, thread, _IOPRIO_IDLE * idle))))


def open_timer() -> int:
    """A timer on CLOCK_BOOTTIME; the timeout of poll() would sleep through a suspend."""
    return _checked(_libc.timerfd_create(time.CLOCK_BOOTTIME, os.O_CLOEXEC))


def set_timer(timer: int, when: float | None) -> None:
    seconds, fraction = divmod(0.0 if when is None else min(max(when, 1.0), _LONGEST_TIMER_S), 1)
    setting = (ctypes.c_long * 4)(0, 0, int(seconds), int(fraction * 1e9))
    _checked(_libc.timerfd_settime(timer, _TFD_TIMER_ABSTIME, setting, None))


def fork_into_cgroup(path: str) -> int:
    """Forks straight into a v2 cgroup. Moving a process there afterwards waits out an RCU grace period."""
    cgroup = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        arguments = (ctypes.c_uint64 * 11)(_CLONE_INTO_CGROUP, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, 0, 0, cgroup)
        return _checked(_libc.syscall(ctypes.c_long(_SYS_CLONE3), arguments, ctypes.c_size_t(ctypes.sizeof(arguments))))
    finally:
        os.close(cgroup)


def fork_to(work: Callable[[], None], keep_fds: Iterable[int] = ()) -> int:
    """Runs `work` in a child that has only stdio and `keep_fds`. It exits 0 if `work` returns."""
    if pid := os.fork():
        return pid
    try:
        gc.freeze()  # collecting the parent's objects would copy their pages, and close numbers that are in use again
        signal.set_wakeup_fd(-1)
        for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *keep_fds}:
            os.closerange(fd, fd + 1)  # unlike close(), ignores the listing's own descriptor
        work()
        os._exit(0)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)
