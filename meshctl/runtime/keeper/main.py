"""The keeper's start and end. Arguments: the directory that holds the package, the data directory, options."""

import contextlib
import fcntl
import os
import signal
import socket
import sys

from meshctl.runtime.keeper import cgroups, linux, records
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
    os.unlink(SOCKET_NAME)


def _enter(data_dir: str) -> None:
    for name in ("logs", "keeper"):
        os.makedirs(f"{data_dir}/{name}", mode=0o700, exist_ok=True)
    os.chdir(f"{data_dir}/keeper")
    if os.stat(".").st_uid != os.geteuid():
        raise Refused(f"{data_dir}/keeper belongs to another user")
    os.chmod(".", 0o700)
    log = os.open("keeper.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    if os.fstat(log).st_size > _LOG_BYTES:
        os.ftruncate(log, 0)
    for fd, number in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1)):
        os.dup2(fd, number)
        os.close(fd)


def _lock() -> bool:
    """A POSIX lock, since wardens must not inherit it. It is held until this process ends."""
    try:
        fcntl.lockf(os.open("lock", os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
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
    server = Server(host, containment, _listen(), saved)

    def shut_down() -> None:
        server.shut_down()

    host.loop.on_signal(signal.SIGTERM, shut_down)
    host.loop.on_signal(signal.SIGINT, shut_down)
    host.loop.on_signal(signal.SIGHUP, lambda: None)
    if stopping:
        shut_down()
    return server


def _listen() -> socket.socket:
    # Renamed into place: a socket file that is missing means that a keeper ended with nothing left running.
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{SOCKET_NAME}.new")
    listener.listen()
    listener.setblocking(False)
    os.replace(f"{SOCKET_NAME}.new", SOCKET_NAME)
    return listener
