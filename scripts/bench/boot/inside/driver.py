"""Runs in the virtual machine, and obeys one line of JSON at a time on a serial port. usage: driver.py PORT

An emulated Python takes seconds to start, so meshctl's commands run in this process.
"""

import io
import json
import subprocess
import sys
import tty
from contextlib import redirect_stderr, redirect_stdout

from meshctl.cli.main import run


def shell(script):
    done = subprocess.run(["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def meshctl(arguments):
    with redirect_stdout(io.StringIO()) as said, redirect_stderr(said):
        return run(arguments), said.getvalue()


with open(sys.argv[1], "rb") as requests, open(sys.argv[1], "w") as replies:
    tty.setraw(requests)
    print(json.dumps([0, "up"]), file=replies, flush=True)
    for line in requests:
        request = json.loads(line)
        print(json.dumps(shell(request) if isinstance(request, str) else meshctl(request)), file=replies, flush=True)
