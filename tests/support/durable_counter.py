"""counter.py's ledger, over state that is harder to copy. At each start it checks all that it has ever written.

usage: durable_counter.py LEDGER sqlite|mmap
"""

import mmap
import os
import signal
import sqlite3
import struct
import sys
import time

SLOTS, PAGE = 4096, 4096


class Database:
    def __init__(self):
        self.db = sqlite3.connect("steps.db", isolation_level=None)
        self.db.execute("pragma journal_mode = wal")
        self.db.execute("pragma synchronous = normal")
        self.db.execute("create table if not exists steps (n integer primary key, filler blob)")

    def count(self):
        rows, last = self.db.execute("select count(*), coalesce(max(n), 0) from steps").fetchone()
        assert rows == last and self.db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return last

    def write(self, count):
        self.db.execute("insert into steps values (?, randomblob(200))", (count,))


class Mapping:
    """Never synced, and its pages are written again while dirty, which changes no timestamp."""

    def __init__(self):
        file = os.open("pages", os.O_RDWR | os.O_CREAT)
        if os.fstat(file).st_size == 0:
            os.ftruncate(file, SLOTS * PAGE)
        self.pages = mmap.mmap(file, SLOTS * PAGE)

    def count(self):
        found = sorted(struct.unpack_from("q", self.pages, slot * PAGE)[0] for slot in range(SLOTS))
        assert found == [max(n, 0) for n in range(found[-1] - SLOTS + 1, found[-1] + 1)]
        return found[-1]

    def write(self, count):
        struct.pack_into("q", self.pages, count % SLOTS * PAGE, count)


signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
ledger = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
state = {"sqlite": Database, "mmap": Mapping}[sys.argv[2]]()
count, who = state.count(), f"{os.environ['MESH_MEMBER']} {os.environ['MESH_EPOCH']} {os.getpid()}"
open(f"ready-{os.environ['MESH_EPOCH']}", "w").close()
while signal.SIGTERM not in signal.sigpending():
    time.sleep(0.001)
    count += 1
    state.write(count)
    os.write(ledger, f"{time.monotonic():.6f} {who} {count}\n".encode())
os._exit(0)  # no checkpoint and no msync: what the kernel has is all there is
