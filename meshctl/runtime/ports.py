"""Whether a port is free on this member, and picking one that is."""

import errno
import random
import socket
from collections.abc import Container
from itertools import chain, islice

# Below the range that Linux gives to outgoing connections.
AUTO_PORTS = range(20000, 32000)
_TRIES = 64


def why_taken(port: int) -> str | None:
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as probe:
                # As servers do: connections that linger after a stop do not hold the port.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(("", port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return f"port {port} is taken"
    return None


def spare_port(taken: Container[int]) -> int:
    start = random.randrange(len(AUTO_PORTS))
    ports = list(islice((port for port in chain(AUTO_PORTS[start:], AUTO_PORTS[:start]) if port not in taken), _TRIES))
    return next(filter(_can_bind, ports), ports[0])


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
