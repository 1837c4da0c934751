"""A program that tells a serial port, which no power cut undoes, what it finds in its state and what it does.

It syncs `bulk` and each step of `count`. It never syncs `farewell`, which it writes as it ends. With the argument `job`
it ends at once. While /run/linger exists it does not finish stopping, and /run/NAME.slow makes that take 3 s.
"""

import json
import os
import signal
import socket
import sys
import time
import zlib

NAME = os.environ["MESH_PROGRAM"]
STEP_S = 0.5


def tell(event, **fields):
    who = {"program": NAME, "member": os.environ["MESH_MEMBER"], "epoch": int(os.environ["MESH_EPOCH"])}
    os.write(ledger, json.dumps(who | {"event": event, "count": count} | fields).encode() + b"\n")


def digest(path):
    if not os.path.exists(path):
        return None
    with open(path, "rb") as file:
        return f"{os.path.getsize(path)}:{zlib.crc32(file.read()):08x}"


def write(path, size, sync):
    with open(path, "xb") as file:
        file.write(os.urandom(size))
        file.flush()
        if sync:
            os.fsync(file.fileno())


def store_answers():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 2379)) == 0


signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
ledger = os.open("/dev/ttyS2", os.O_WRONLY | os.O_NOCTTY)
state = os.open("count", os.O_RDWR | os.O_CREAT, 0o644)
count = int(os.read(state, 32) or 0)
if not count:
    write("bulk", 2 << 20, sync=True)
tell("start", bulk=digest("bulk"), farewell=digest("farewell"), home=os.environ.get("HOME"))
while True:
    count += 1
    os.pwrite(state, b"%020d" % count, 0)
    os.fsync(state)
    tell("step")
    if sys.argv[1:] == ["job"] or signal.sigtimedwait({signal.SIGTERM}, STEP_S):
        break
tell("stopping")
time.sleep(3 * os.path.exists(f"/run/{NAME}.slow"))
while os.path.exists("/run/linger"):
    time.sleep(0.1)
if os.path.exists("farewell"):
    os.unlink("farewell")  # ext4 saves a file early if it is truncated or renamed over another
write("farewell", 1 << 18, sync=False)
tell("end", farewell=digest("farewell"), store=store_answers())
