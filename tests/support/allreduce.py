"""One rank of a gang that sums over TCP through rank 0, checkpoints each step, and writes a ledger outside the mesh.

usage: allreduce.py LEDGER. At each step, rank r adds (r + 1) * step to the total. A rank writes a line when it starts,
at each step, and every BEAT_S for as long as it lives. One that loses a peer hangs, as a real collective may, so that
only the mesh can end it. Files beside the ledger steer it:

    LEDGER.finish       the gang makes one last step, and each rank exits 0
    LEDGER.RANK.linger  that rank does not exit after the last step
    LEDGER.RANK.crash   that rank removes the file, and exits 7
    LEDGER.hold         no rank finishes stopping
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

BEAT_S = 0.02
# Rank r takes r times this to stop, so that a mesh that waits for only some ranks is caught.
STOP_S = 0.1

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
ledger = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
checkpoint = Path(os.environ["MESH_STATE_DIR"], "checkpoint")
state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"step": 0, "total": 0, "rank": rank}
saving = threading.Lock()  # so that a rank that was asked to stop has the checkpoint of its last line


def flag(name):
    return Path(f"{sys.argv[1]}.{name}")


def record():
    who = f"{os.environ['MESH_MEMBER']} {os.environ['MESH_EPOCH']} {rank} {os.getpid()}"
    os.write(ledger, f"{time.monotonic():.6f} {who} {state['step']}\n".encode())


def connect():
    if rank == 0:
        with socket.create_server(master) as server:
            return [server.accept()[0].makefile("rw") for _ in range(size - 1)]
    while True:
        with suppress(ConnectionRefusedError):
            return [socket.create_connection(master).makefile("rw")]
        time.sleep(BEAT_S)


def all_reduce(peers, value, combine):
    if rank == 0:
        value = combine([value, *(json.loads(peer.readline()) for peer in peers)])
    for peer in peers:
        print(json.dumps(value), file=peer, flush=True)
    return value if rank == 0 else json.loads(peers[0].readline())


def train():
    peers = connect()
    step, total = all_reduce(peers, [state["step"], state["total"]], max)
    last = False
    while not last:
        step += 1
        total += all_reduce(peers, (rank + 1) * step, sum)
        last = all_reduce(peers, flag("finish").exists(), any)
        with saving:
            state.update(step=step, total=total)
            checkpoint.with_suffix(".draft").write_text(json.dumps(state))
            checkpoint.with_suffix(".draft").replace(checkpoint)
            record()
        time.sleep(BEAT_S)
    while flag(f"{rank}.linger").exists():
        time.sleep(BEAT_S)
    os._exit(0)


def train_until_cut_off():
    with suppress(ConnectionError, json.JSONDecodeError):
        train()


def beat():
    record()
    time.sleep(BEAT_S)


record()
threading.Thread(target=train_until_cut_off, daemon=True).start()
while signal.SIGTERM not in signal.sigpending():
    if flag(f"{rank}.crash").exists():
        flag(f"{rank}.crash").unlink()
        os._exit(7)
    beat()
stopped_at = time.monotonic() + rank * STOP_S
while time.monotonic() < stopped_at or flag("hold").exists():
    beat()
with saving:
    os._exit(128 + signal.SIGTERM)
