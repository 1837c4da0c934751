"""Network checks of readiness. They block, so the keeper runs them in a child."""

import contextlib
import os
import socket
import time
from collections.abc import Callable

from meshctl.runtime.keeper import procs
from meshctl.runtime.keeper.wire import Message

_LOOPBACK = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
_CONNECT_S = 0.1
_HTTP_S = 5.0
_LISTENING = b"0A"


def pause_s(waited_s: float, shortest_s: float) -> float:
    """Checks are frequent at first, as the wait is a move's downtime, and cheap in the long run."""
    return min(max(waited_s / 20, shortest_s), 1.0)


def local_port(ready: Message) -> int | None:
    """The port on this machine that the check connects to."""
    if ready["tcp"]:
        return int(ready["tcp"])
    if ready["http"]:
        _, host, port, _ = _split_url(ready["http"])
        return port if host in ("localhost", "::1") or host.startswith("127.") else None
    return None


def accepts(port: int) -> bool:
    for family, address in _LOOPBACK:
        with contextlib.suppress(OSError, OverflowError), socket.socket(family) as probe:
            probe.settimeout(_CONNECT_S)
            probe.connect((address.encode(), port))
            if probe.getsockname() != probe.getpeername():  # TCP can connect a socket to itself
                return True
    return False


def passes(ready: Message) -> bool:
    return accepts(int(ready["tcp"])) if ready["tcp"] else _answers(ready["http"])


def wait_until_ready(ready: Message, contested_port: int | None, pids: Callable[[], list[int]]) -> None:
    """An answer on a port that was taken before the program started counts only once the program listens there."""
    began = time.monotonic()
    while True:
        ours = contested_port is None or _listens(pids(), contested_port)
        if ours and passes(ready):
            return
        time.sleep(pause_s(time.monotonic() - began, shortest_s=0.002))


def _split_url(url: str) -> tuple[bool, str, int, str]:
    """Whether it is https; host; port; path. urllib would add a tenth to the keeper's memory."""
    scheme, _, rest = url.partition("#")[0].partition("://")
    secure = scheme.lower() == "https"
    authority = rest.partition("/")[0].partition("?")[0]
    host, colon, port = authority.rpartition(":")
    if not (colon and port.isdecimal()):
        host, port = authority, "443" if secure else "80"
    return secure, host.strip("[]"), int(port), "/" + rest.removeprefix(authority).removeprefix("/")


def _answers(url: str) -> bool:
    """Whether a GET gives a status from 200 to 399."""
    secure, host, port, path = _split_url(url)
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        with _connect(host, port, secure) as connection, connection.makefile("rb") as reply:
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {authority}\r\nConnection: close\r\n\r\n".encode())
            protocol, status, *_ = reply.readline(1024).split()
            return protocol.startswith(b"HTTP/") and 200 <= int(status) < 400
    except (OSError, ValueError, OverflowError):
        return False


def _connect(host: str, port: int, secure: bool) -> socket.socket:
    connection = socket.create_connection((host, port), _HTTP_S)
    if not secure:
        return connection
    import ssl  # large, and seldom needed

    return ssl.create_default_context().wrap_socket(connection, server_hostname=host)


def _listens(pids: list[int], port: int) -> bool:
    rows = [line.split() for table in ("tcp", "tcp6") for line in procs.read(f"/proc/net/{table}").splitlines()[1:]]
    sockets = {f"socket:[{int(row[9])}]" for row in rows if row[3] == _LISTENING and int(row[1][-4:], 16) == port}
    for pid in pids:
        with contextlib.suppress(OSError):
            if any(os.readlink(f"/proc/{pid}/fd/{fd}") in sockets for fd in os.listdir(f"/proc/{pid}/fd")):
                return True
    return False
