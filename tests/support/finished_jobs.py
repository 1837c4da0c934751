"""A member's past, laid down as agents would have left it, and what one job writes to the store."""

import json
import os
from collections import defaultdict
from functools import partial

import trio

from meshctl.model.codec import encode
from meshctl.model.document import Document
from meshctl.model.frozen import Frozen
from meshctl.model.leading import MeshTime
from meshctl.model.members import Alive, Load, Report
from meshctl.model.programs import Instance, Program, ProgramHistory, Result
from meshctl.model.screening import Screen
from meshctl.model.spec import Spec
from tests.support.seeding import write_all

LINEAGE = "5f0c2a9e7b3d4c61"
_SPEC = Spec(("true",), kind="job")
# One that ends at once is reported as running or not, as it happens, and then no two jobs write the same.
_BRIEF = ("sleep", "0.5")


class _Label(Frozen, frozen=True):
    lineage: str
    epoch: int


def names(count, prefix="old"):
    return [f"{prefix}-{number:05}" for number in range(count)]


def lay_down(mesh, member, jobs, *, moved_to=None, in_keeper=False):
    """Jobs that are done on a member whose agent is not running. 0.1.0 also left each `in_keeper`."""
    holder, epoch = (moved_to, 2) if moved_to else (member, 1)
    done = {"generation": 1, "has_state": True, "result": Result("done", 1, 0)}
    records, label = [], mesh.directory / f"{member}.label"  # shared, so that they take no space
    label.write_bytes(encode(_Label(LINEAGE, 1)))
    for name in jobs:
        history = ProgramHistory(name, f"{name} is placed on {member}: it scores best there (1.55)")
        records += [Program(name, LINEAGE, _SPEC), history, Instance(name, 0, LINEAGE, holder, epoch, **done)]
        slot = f"{mesh.data_dir(member)}/instances/{name}/0/current"
        os.makedirs(f"{slot}/state")
        os.link(label, f"{slot}/label")
        for mark in ("sealed", "superseded") if moved_to else ():
            os.symlink("yes", f"{slot}/{mark}")
        if in_keeper:
            (mesh.data_dir(member) / "keeper" / f"{name}:0.json").write_text(_keepers_record(f"{name}:0"))
    mesh.call(partial(write_all, records=records))


def _keepers_record(id):
    status = {"id": id, "lineage": LINEAGE, "epoch": 1, "generation": 1, "fence_s": None, "state": "done"}
    status |= {"restarts": 0, "was_ready": True, "exit_code": 0, "frozen": [], "started_at": 1.5, "stopped_at": 2.5}
    record = {"launch": {"id": id}, "key": id, "status": status, "holds": [], "failures": 0, "tree": None}
    return json.dumps(record | {"format": 1, "boot_id": "earlier"})


def read(mesh, *keys):
    """Far quicker than the whole document."""
    return mesh.call(lambda store: store.read_keys(keys))


def has_listed_all(mesh, member):
    doc = read(mesh, Alive.key_of(member), Report.key_of(member), Load.key_of(member))
    return doc.is_up(member) and member in doc.loads and not doc.reports[member].partial and doc.reports[member]


def writes_of_a_job(mesh, name):
    """Runs one to its end, and returns the size of each write until it is at rest, by table."""
    prefix, sizes = f"/meshctl/{mesh.name}/", defaultdict(list)

    async def watch(store):
        doc = Document()
        async with store.store.follow(prefix, f"{prefix}z") as updates:
            await anext(updates)
            await trio.to_thread.run_sync(partial(mesh.cli, "run", name, "--", *_BRIEF))
            async for update in updates:
                for entry, change in zip(
                    update.entries, store._changes(Screen(has_roles=False), update.entries), strict=True
                ):
                    sizes[change.key.rpartition("/")[0]].append(len(entry.key) + len(entry.value or b""))
                    doc.apply(change)
                instance = doc.instances.get(f"{name}:0")
                if instance and instance.result and not (instance.in_use or doc.copies_of(instance.ident)):
                    return

    mesh.call(watch)
    return dict(sizes)


def total(writes):
    """Without what is written as time passes, job or no job."""
    return sum(sum(sizes) for table, sizes in writes.items() if table not in (Load.TABLE, MeshTime.TABLE))
