"""What `top` costs."""

import os
import pty
import subprocess
import termios
import threading
from collections.abc import Iterator
from contextlib import suppress

from bench.findings import Finding, at_most
from bench.web.large import cpu_percent, large_mesh, load_average

from tests.support.mesh import MESHCTL, wait_for

WINDOW, WATCHED_S = (50, 160), 40


def top() -> Iterator[Finding]:
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, WINDOW)
    shown = bytearray()

    def read() -> None:
        with suppress(OSError):  # the terminal has been closed
            while True:
                shown.extend(os.read(master, 1 << 16))

    threading.Thread(target=read, daemon=True).start()
    with large_mesh() as mesh:
        process = subprocess.Popen([*MESHCTL, "top"], env=mesh.env | {"TERM": "xterm"}, stdin=slave, stdout=slave)
        try:
            wait_for(lambda: b"10,000 running" in shown, 120)
            shown.clear()
            cpu = cpu_percent(process.pid, WATCHED_S)
            what = f"top over {WATCHED_S} s ({shown.count(b'10,000 running')} frames; {load_average()})"
        finally:
            process.terminate()
            process.wait()
    yield at_most(what, cpu, 15, " % of a core")
