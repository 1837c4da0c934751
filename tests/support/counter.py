"""A program that counts in its state, and writes each step to a ledger outside the mesh.

usage: counter.py LEDGER [STEP_S [MIB]]. While LEDGER.hold exists it does not finish stopping, and while
LEDGER.MEMBER.refuse exists it exits on that member after one step. A step's two writes are one system call apart, so
SIGKILL can leave the state one ahead of the ledger, and never behind.

With MIB it also keeps a file of that size, in which each step rewrites a block. If it starts on a file that does not
match its count, it says so in LEDGER.torn.
"""

import os
import signal
import sys
import time

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
ledger_path, step_s = sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 0.01
member, epoch = os.environ["MESH_MEMBER"], os.environ["MESH_EPOCH"]
state = os.open(os.path.join(os.environ["MESH_STATE_DIR"], "count"), os.O_RDWR | os.O_CREAT, 0o644)
ledger = os.open(ledger_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
count = int(os.read(state, 32) or 0)
BLOCK = 1 << 16
blocks = (int(sys.argv[3]) << 20) // BLOCK if sys.argv[3:] else 0


def block_of(step):
    return (b"%015d " % step) * (BLOCK // 16), step % blocks * BLOCK


if blocks:
    ballast = os.open(os.path.join(os.environ["MESH_STATE_DIR"], "ballast"), os.O_RDWR | os.O_CREAT, 0o644)
    for step in range(count - blocks + 2, count + 1):  # not the next step's block, which it may have begun
        data, offset = block_of(step)
        if not count:
            assert os.pwrite(ballast, data, offset) == BLOCK
        elif os.pread(ballast, BLOCK, offset) != data:
            with open(f"{ledger_path}.torn", "a") as torn:
                print(f"the block of step {step} is wrong at count {count} on {member} (epoch {epoch})", file=torn)
            break
while True:
    count += 1
    if blocks:
        assert os.pwrite(ballast, *block_of(count)) == BLOCK
    os.pwrite(state, b"%020d" % count, 0)
    os.write(ledger, f"{time.monotonic():.6f} {member} {epoch} {os.getpid()} {count}\n".encode())
    if os.path.exists(f"{ledger_path}.{member}.refuse"):
        sys.exit(7)
    # Frozen past its timeout, CPython's sigtimedwait returns an uninitialised result in place of None.
    if (caught := signal.sigtimedwait({signal.SIGTERM}, step_s)) and caught.si_signo == signal.SIGTERM:
        break
while os.path.exists(f"{ledger_path}.hold"):
    time.sleep(0.01)
