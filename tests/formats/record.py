"""Makes the `groups` fixture of a format, with whichever version is on the path.

usage: python -P tests/formats/record.py FOLDER [FILE], where FILE is a mesh file of what is new in that format.

The agents are killed while the group `gang` runs on a and b and has a proposal to leave b, the job `fit` is half done,
the gang job `sum` is done, the job `broken` has failed, and the job `huge` waits for room.
"""

import json
import signal
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from tests.support.mesh import Mesh, wait_for

LEFT_OUT = ("identity.pem", "agent.lock", "keeper")  # a secret, and what speaks of one machine's processes


def all_fields(value):
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {str(key): all_fields(each) for key, each in value.items()}
    return [all_fields(each) for each in value] if isinstance(value, tuple | list) else value


def records_of(mesh):
    records = {key: all_fields(entry.record) for key, entry in mesh.doc().entries.items()}
    return records | {"notes": all_fields(mesh.notes())}


def program(then, **keys):
    return {"command": ["sh", "-c", f"echo $MESH_MEMBER >> starts; {then}"], **keys}


def play(mesh, more):
    mesh.apply()
    mesh.start("a", "b")
    ranks, job = {"lockstep": True, "group_size": 2}, {"kind": "job", "pin": ["a"]}
    mesh.apply(
        gang=program("exec sleep 1h", **ranks),
        sum=program("true", kind="job", **ranks),
        fit=program('[ "$(wc -l < starts)" = 2 ] || exec sleep 1h', **job),
        broken=program("exit 3", max_restarts=0, **job),
        huge=program("true", cpu=100_000, **job),
    )
    for file in more:
        mesh.cli("apply", file)
    for name, goal in (("gang", "ready"), ("fit", "ready"), ("sum", "done")):
        mesh.cli("wait", name, "--for", goal)
    mesh.until(lambda doc: doc.instances["broken:0"].result)
    mesh.start("c")
    mesh.cli("drain", "b")
    wait_for(lambda: mesh.status()["programs"]["gang"]["group"]["proposed"])
    for name in "abc":
        mesh.signal(name, signal.SIGKILL)
    mesh.until(lambda doc: not doc.alive)


def portable(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if Path(entry.name).name in LEFT_OUT else entry


def record(folder, name, play):
    with (
        tempfile.TemporaryDirectory() as directory,
        Mesh(f"sqlite://{directory}/store.db", directory, "fixture") as mesh,
    ):
        play(mesh)
        store, copy = (Path(directory, name) for name in ("store.db", "copy.db"))
        with closing(sqlite3.connect(store)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        with tarfile.open(Path(folder, f"{name}.tar.gz"), "x:gz") as archive:
            archive.add(copy, store.name, filter=portable)
            for member in mesh.agents:
                archive.add(mesh.data_dir(member), member, filter=portable)
        Path(folder, f"{name}.json").write_text(json.dumps(records_of(mesh), separators=(",", ":")) + "\n")


if __name__ == "__main__":
    record(sys.argv[1], "groups", lambda mesh: play(mesh, sys.argv[2:]))
