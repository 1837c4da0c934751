"""A large mesh on a real etcd, with the writes that its agents would keep making."""

import os
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count

import psutil
import trio
from bench.rig import rig
from bench.scale.records import MEMBERS, PROGRAMS, running_mesh
from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.leading import MeshTime
from meshctl.model.members import Load, Report
from meshctl.model.notes import NOTES_KEPT, Note
from meshctl.model.record import Record
from meshctl.store.mesh import MeshStore
from tests.support.mesh import Mesh
from tests.support.seeding import write_all

HEARTBEAT_S = 20
_NOTES_AT_ONCE = 100


@contextmanager
def large_mesh(members: int = MEMBERS, programs: int = PROGRAMS) -> Iterator[Mesh]:
    records, over = list(running_mesh(members, programs)), threading.Event()
    with rig() as (mesh, _, _):
        mesh.call(partial(write_all, records=records))
        mesh.call(_write_notes)
        writer = threading.Thread(target=mesh.call, args=[partial(_keep_writing, records=records, over=over)])
        writer.start()
        try:
            yield mesh
            assert writer.is_alive(), "the writes stopped"
        finally:
            over.set()
            writer.join()


def cpu_percent(pid: int, wait_s: float) -> float:
    """Of one core, by all its threads."""
    process = psutil.Process(pid)
    began, before = time.monotonic(), sum(process.cpu_times()[:2])
    time.sleep(wait_s)
    return 100 * (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began)


def load_average() -> str:
    return f"load average {os.getloadavg()[0]:.1f}"


def _note(seq: int) -> Note:
    program = f"service-{seq % PROGRAMS:05}"
    return Note("placed", f"{program} is placed: it scores best there (1.18)", program, seq=seq, time=time.time())


async def _write_notes(mesh: MeshStore) -> None:
    for first in range(1, NOTES_KEPT, _NOTES_AT_ONCE):
        edit = Edit(Document())
        edit.notes += map(_note, range(first, first + _NOTES_AT_ONCE))
        await mesh.commit(edit)


async def _keep_writing(mesh: MeshStore, records: Sequence[Record], over: threading.Event) -> None:
    """Each member's load at every heartbeat; and each second a note, the leader's time and one member's report."""
    loads, reports = ([each for each in records if isinstance(each, kind)] for kind in (Load, Report))
    began, each_second = trio.current_time(), len(loads) // HEARTBEAT_S
    for turn in count():
        if over.is_set():
            return
        await trio.sleep_until(began + turn / each_second)
        edit = Edit(Document()).overwrite(replace(loads[turn % len(loads)], foreign_cpu=random.uniform(0, 20)))
        second, within = divmod(turn, each_second)
        if not within:
            edit.overwrite(MeshTime(now=second, wall=time.time())).overwrite(random.choice(reports))
            edit.notes.append(_note(NOTES_KEPT + 1 + second))
        await mesh.commit(edit)
