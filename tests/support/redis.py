"""A real Redis in the mesh, and a client that keeps writing to it."""

import os
import shutil
import socket
import threading

import pytest


def require_redis():
    if shutil.which("redis-server") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not on the PATH")


def redis_spec(port):
    flags = ["--port", str(port), "--bind", "127.0.0.1", "--dir", "${MESH_STATE_DIR}", "--appendonly", "yes"]
    return {
        "command": ["redis-server", *flags, "--save", ""],
        "ports": {"main": port},
        "ready": {"command": ["redis-cli", "-e", "-p", str(port), "get", "probe"]},
    }


def ask(port, command):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(command.encode() + b"\r\n")
        return connection.makefile().readline().strip()


class Writer:
    """Sets one new key after another. Redis holds them all only if it has lost no write that it acknowledged."""

    def __init__(self, port):
        self.port, self.acknowledged = port, 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._write)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def missing(self):
        count = f"local n = 0 for i = 1, {self.acknowledged} do n = n + redis.call('exists', 'k' .. i) end return n"
        return self.acknowledged - int(ask(self.port, f'EVAL "{count}" 0').removeprefix(":"))

    def _write(self):
        while not self._done.wait(0.002):
            try:
                with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                    replies = connection.makefile()
                    while not self._done.wait(0.0005):
                        connection.sendall(b"SET k%d %s\r\n" % (self.acknowledged + 1, b"v" * 100))
                        if replies.readline() != "+OK\n":
                            break
                        self.acknowledged += 1
            except OSError:
                continue
