"""The keeper's start and end. Arguments: the directory that holds the package, the data directory, options."""

import contextlib
import fcntl
import os
import signal
import sys

from meshctl.runtime.keeper import cgroups, files, linux, records
from meshctl.runtime.keeper.host import Host
from meshctl.runtime.keeper.server import Server
from meshctl.runtime.keeper.spawn import default_signals
from meshctl.runtime.keeper.wire import SOCKET_NAME, STOP_OPTION, UP, Refused

_LOG_BYTES = 1 << 20


def main() -> None:
    data_dir, *options = sys.argv[2:]
    if os.fork():  # no longer the agent's child, so it need not be reaped
        os._exit(0)
    os.setsid()
    try:
        _enter(data_dir)
        if not _lock():
            sys.exit(UP)
        server = _set_up(stopping=STOP_OPTION in options)
    except (Refused, OSError) as error:
        sys.exit(str(error))
    with contextlib.suppress(BrokenPipeError):
        os.write(2, UP.encode())
    os.dup2(1, 2)
    server.run()
    files.remove(SOCKET_NAME)  # so a socket that is missing means that a keeper ended with nothing left running


def _enter(data_dir: str) -> None:
    for name in ("logs", "keeper"):
        os.makedirs(f"{data_dir}/{name}", mode=0o700, exist_ok=True)
    os.chdir(f"{data_dir}/keeper")
    if os.stat(".").st_uid != os.geteuid():
        raise Refused(f"{data_dir}/keeper belongs to another user")
    if os.stat(".").st_mode & 0o777 != 0o700:
        os.chmod(".", 0o700)
    for fd, number in ((os.open(os.devnull, os.O_RDONLY), 0), (_open_log(), 1)):
        os.dup2(fd, number)
        os.close(fd)


def _open_log() -> int:
    try:
        log = os.open("keeper.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError:
        return os.open(os.devnull, os.O_WRONLY)
    if os.fstat(log).st_size > _LOG_BYTES:
        os.ftruncate(log, 0)
    return log


def _lock() -> bool:
    """A POSIX lock, since wardens must not inherit it. It is held until this process ends."""
    try:
        try:
            lock, kind = os.open("lock", os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX
        except OSError:
            # A read-only disk allows only a shared one. That keeps out a keeper that can write, and this the others.
            fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock, kind = os.open("lock", os.O_RDONLY), fcntl.LOCK_SH
        fcntl.lockf(lock, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _set_up(*, stopping: bool) -> Server:
    default_signals()
    linux.become_subreaper("meshctl-keeper")
    saved = records.load()
    containment, stems = cgroups.choose(os.environ.get("MESHCTL_CONTAINMENT") or cgroups.LEVELS[0])
    cgroups.remove_unrecorded(stems, records.tree_tokens(saved))
    host = Host(stems)
    listener = files.listen(SOCKET_NAME)
    listener.setblocking(False)
    server = Server(host, containment, listener, saved)

    def shut_down() -> None:
        server.shut_down()

    host.loop.on_signal(signal.SIGTERM, shut_down)
    host.loop.on_signal(signal.SIGINT, shut_down)
    host.loop.on_signal(signal.SIGHUP, lambda: None)
    if stopping:
        shut_down()
    return server
