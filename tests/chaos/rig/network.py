"""A network namespace for each node, and one for this process and the bridge.

The namespaces have no names, so they go when their last process does, and the host's is never touched.
"""

import ctypes
import itertools
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

_CLONE_NEWNET = 0x40000000
_SUBNET = "10.77.0"


def unshare(kind: int) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(kind):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _enter_new_namespace() -> int:
    unshare(_CLONE_NEWNET)
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _run(command: Sequence[str], *lines: str) -> None:
    done = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True, timeout=60)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed: {done.stderr.strip()}")


class Network:
    """The calling thread, and all that it starts later, stays in the bridge's namespace."""

    def __init__(self, nodes: Sequence[str]) -> None:
        self.address = {node: f"{_SUBNET}.{number}" for number, node in enumerate(nodes, 2)}
        self._namespaces = {node: _enter_new_namespace() for node in nodes}
        self._cuts = itertools.count()
        os.close(_enter_new_namespace())
        ip = ["ip", "-batch", "-"]
        _run(ip, "link set lo up", "link add name hub up type bridge", f"address add {_SUBNET}.1/24 dev hub")
        for node, address in self.address.items():
            _run(ip, f"link add name to-{node} up master hub type veth peer name eth0 netns {self._path(node)}")
            _run([*self.inside(node), *ip], "link set lo up", "link set eth0 up", f"address add {address}/24 dev eth0")

    def inside(self, node: str) -> list[str]:
        """What goes before a command to run it on a node."""
        return ["nsenter", f"--net={self._path(node)}"]

    def processes(self, node: str) -> list[psutil.Process]:
        namespace, found = os.fstat(self._namespaces[node]), []
        for pid in psutil.pids():
            with suppress(OSError, psutil.NoSuchProcess):
                if os.path.samestat(os.stat(f"/proc/{pid}/ns/net"), namespace):
                    found.append(psutil.Process(pid))
        return found

    @contextmanager
    def cut(self, these: Iterable[str], those: Iterable[str]) -> Iterator[None]:
        """The bridge silently drops what passes between the two sides."""
        table, nft = f"table bridge cut{next(self._cuts)}", ["nft", "-f", "-"]
        sides = [", ".join(self.address[node] for node in side) for side in (these, those)]
        rules = [f"ip saddr {{ {one} }} ip daddr {{ {other} }} drop" for one, other in (sides, sides[::-1])]
        _run(nft, f"{table} {{", "chain forward {", "type filter hook forward priority 0", *rules, "}", "}")
        try:
            yield
        finally:
            _run(nft, f"delete {table}")

    def _path(self, node: str) -> str:
        return f"/proc/{os.getpid()}/fd/{self._namespaces[node]}"
