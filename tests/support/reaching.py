"""A proxy, and a client that keeps calling through it. Also used by the benchmarks."""

import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.mesh import MESHCTL

TALKER = {
    "command": [sys.executable, "-S", str(Path(__file__).with_name("talker.py"))],
    "ports": {"main": "auto"},
    "ready": {"command": ["test", "-e", "ready-${MESH_EPOCH}"]},
}


class Call(NamedTuple):
    outcome: str  # who answered, or "refused", "reset", "timed out" or "wrong"
    took_s: float


@contextmanager
def started(mesh, *arguments, prefix=(), stdout=subprocess.PIPE):
    command = [*prefix, *MESHCTL, *map(str, arguments)]
    with subprocess.Popen(command, env=mesh.env, stdout=stdout, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def proxy(mesh, *arguments, prefix=()):
    """Yields the process and its port."""
    with started(mesh, "proxy", *arguments, "--listen", "127.0.0.1:0", prefix=prefix) as process:
        line = process.stdout.readline()
        assert b" listens on 127.0.0.1:" in line, process.stderr.read()
        yield process, int(line.rpartition(b":")[2])


def call(port, request=b"hello"):
    began = time.monotonic()
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as replies:
                who, _, echo = replies.read().partition(b" ")
        outcome = who.decode() if echo == request else "wrong" if who else "reset"
    except ConnectionRefusedError:
        outcome = "refused"
    except TimeoutError:
        outcome = "timed out"
    except OSError:
        outcome = "reset"
    return Call(outcome, time.monotonic() - began)


@contextmanager
def steady_calls(port, per_s=100):
    """Starts calls on time, however long earlier ones wait. The list is filled as they end."""
    calls, done = [], threading.Event()

    def keep_calling():
        due = time.monotonic()
        while not done.wait(max((due := due + 1 / per_s) - time.monotonic(), 0)):
            pool.submit(lambda: calls.append(call(port)))

    with ThreadPoolExecutor(800) as pool:
        pacer = pool.submit(keep_calling)
        try:
            yield calls
        finally:
            done.set()
            pacer.result()


def listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
