"""The peer: rsync to a daemon on loopback. It neither encrypts nor, unless asked, syncs."""

import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.etcd import reserve_port
from tests.support.mesh import wait_for

FILE_MIB = 16


@contextmanager
def rsync_into(root: Path) -> Iterator[Callable[..., str]]:
    """Yields `push(directory, name, *flags)`, which copies to `root/name`."""
    root.mkdir()
    config = root.with_suffix(".conf")
    settings = ["use chroot = no", "reverse lookup = no", "log file = /dev/null", "[to]", f"path = {root}"]
    config.write_text("\n".join([*settings, "read only = no", f"uid = {os.getuid()}", f"gid = {os.getgid()}", ""]))
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        options = ["--daemon", "--no-detach", "--address=127.0.0.1", f"--port={port}", f"--config={config}"]
        daemon = subprocess.Popen(["rsync", *options], stdin=subprocess.DEVNULL)

        def push(directory: Path, name: str, *flags: str) -> str:
            # Nanosecond times: with whole seconds a pre-copy loses writes.
            target = f"rsync://127.0.0.1:{port}/to/{name}/"
            return subprocess.check_output(
                ["rsync", "-a", "--modify-window=-1", *flags, f"{directory}/", target], text=True
            )

        try:
            wait_for(lambda: _listens(port))
            yield push
        finally:
            daemon.terminate()
            daemon.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fill(directory: Path, mib: int) -> None:
    """Random files, flushed, so that no writeback is timed."""
    for number, start in enumerate(range(0, mib, FILE_MIB)):
        with open(directory / f"blob{number:04d}", "wb") as file:
            file.write(os.urandom(min(FILE_MIB, mib - start) << 20))
            file.flush()
            os.fsync(file.fileno())
