"""A parent with one busy child, as Celery's worker has. A task that is taken and not finished is lost.

At SIGTERM the parent lets the child finish its task, and then exits. The child dies of that signal.
"""

import os
import signal
import sys
import time
from pathlib import Path

TASK_S = 0.3


def work():
    for _ in sys.stdin:
        taken = Path("taken")
        number = len(taken.read_text().split()) if taken.exists() else 0
        with taken.open("a") as file:
            file.write(f"{number}\n")
        time.sleep(TASK_S)
        with open("done", "a") as file:
            file.write(f"{number}\n")
        print(flush=True)


def supervise():
    (orders, order), (results, result) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        os.close(order)
        os.dup2(orders, 0)
        os.dup2(result, 1)
        return work()
    os.close(result)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    while signal.SIGTERM not in signal.sigpending() and os.write(order, b"\n") and os.read(results, 1):
        pass
    os.close(order)
    return os.waitpid(child, 0)


supervise()
