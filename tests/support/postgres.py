"""A real PostgreSQL in the mesh, and a client that keeps writing to it."""

import os
import shutil
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest

_UNPACKED = Path(__file__).parents[2] / ".tools/debian"
_LIBRARIES = {"LD_LIBRARY_PATH": ":".join(map(str, _UNPACKED.glob("usr/lib/*-linux-*")))}


def postgres_folder():
    """Where its programs are. Debian keeps them off the PATH."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    installed = [each for root in (Path("/"), _UNPACKED) for each in root.glob("usr/lib/postgresql/*/bin/initdb")]
    if not (found := on_path + installed):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("NOT TESTED AGAINST POSTGRESQL: there is no initdb")
    return found[0].parent


def postgres_spec(port):
    """It declares no port: the members share one network, so a target would find it taken."""
    start = f"[ -e db ] || initdb -A trust -U admin --no-sync db; exec postgres -D db -p {port} -k '' -h 127.0.0.1"
    return {
        "command": ["sh", "-c", start],
        "env": {"PATH": f"{postgres_folder()}:/usr/bin:/bin"} | _LIBRARIES,
        "ready": {"command": ["pg_isready", "-h", "127.0.0.1", "-p", str(port), "-U", "admin"]},
        "ready_timeout": "2m",
        "stop_signal": "SIGINT",
        "stop_scope": "main",
    }


def psql(port, run, *options, **how):
    """`run` is that of `subprocess`, or Popen."""
    command = [postgres_folder() / "psql", "-XAtq", "-h127.0.0.1", f"-p{port}", "-Uadmin", *options, "postgres"]
    return run(command, env=_LIBRARIES, **how)


class Inserter:
    """Inserts one number after another, and knows which were acknowledged."""

    def __init__(self, port):
        self.acknowledged, self._next = set(), 0
        self._psql = partial(psql, port, subprocess.run, capture_output=True)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._insert)

    def __enter__(self):
        self._ask("create table numbers (n int primary key)")
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def missing(self):
        return self.acknowledged - set(map(int, self._ask("select n from numbers").split()))

    def _ask(self, query):
        return self._psql("-c", query, check=True).stdout

    def _insert(self):
        while not self._done.wait(0.02):
            numbers, self._next = range(self._next, self._next + 50), self._next + 50
            script = "".join(f"insert into numbers values ({n}) returning n;\n" for n in numbers)
            said = self._psql(input=script, text=True).stdout
            self.acknowledged |= set(map(int, said.split()))
