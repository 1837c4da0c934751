"""Steps as the counter does, beside a big file that it leaves alone, writes to here and there, or renames.

usage: scribbler.py LEDGER rest|scatter|rename
"""

import glob
import os
import random
import signal
import sys
import time

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
habit, step = sys.argv[2], 0
with open(sys.argv[1], "a", buffering=1) as ledger:
    while not step or not signal.sigtimedwait({signal.SIGTERM}, 0.01):
        step += 1
        print(f"{time.monotonic():.6f}", os.environ["MESH_MEMBER"], 0, os.getpid(), step, file=ledger)
        for name in glob.glob("big*") if habit != "rest" and step % 10 == 0 else ():
            if habit == "scatter":
                with open(name, "r+b") as file:
                    os.pwrite(file.fileno(), os.urandom(100), random.randrange(os.path.getsize(name) - 100))
            elif step % 50 == 0:
                os.rename(name, f"big-{time.time_ns()}")
