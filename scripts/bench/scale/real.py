"""How soon real programs all run on two real members, with no setting changed."""

import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import psutil
import tomli_w
from bench.findings import Finding, at_most
from bench.rig import rig

from meshctl.model.document import Document
from meshctl.sched.states import state_of
from tests.support.mesh import Mesh

PROGRAMS = 300
TARGET_S = 60
PATIENCE_S = 300
AFTERWARDS_S = 20

_SERVER = """\
import os, socket
with open("name", "w") as file:
    file.write(os.environ["MESH_PROGRAM"])
with socket.create_server(("127.0.0.1", int(os.environ["MESH_PORT_MAIN"]))) as server:
    while True:
        with server.accept()[0] as caller, open("name", "rb") as file:
            caller.send(file.read())
"""


def real_programs() -> Iterator[Finding]:
    with rig(real_load=True) as (mesh, _, _):
        mesh.start("a", "b")
        server = {"command": [sys.executable, "-c", _SERVER], "ports": {"main": "auto"}, "ready": {"tcp": "main"}}
        programs = {f"server-{number:03}": server for number in range(PROGRAMS)}
        (file := mesh.directory / "mesh.toml").write_text(tomli_w.dumps({"programs": programs}))
        before, began, cpu_before = mesh.doc(), time.monotonic(), _cpu_s(mesh)
        mesh.run("apply", file)
        while _running(doc := mesh.doc()) < PROGRAMS and time.monotonic() - began < PATIENCE_S:
            time.sleep(1)
        took_s, cpu_after = time.monotonic() - began, _cpu_s(mesh)
        yield at_most(f"{_running(doc)} of {PROGRAMS} Python servers are ready after", took_s, TARGET_S, " s")
        yield Finding(f"by member: {dict(Counter(each.holder for each in doc.instances.values()))}")
        yield Finding(f"the agents took {cpu_after - cpu_before:.1f} s of CPU")
        time.sleep(AFTERWARDS_S)
        yield Finding(f"then {(_cpu_s(mesh) - cpu_after) / AFTERWARDS_S:.1%} of a core, for {AFTERWARDS_S} s")
        answering = _answering(doc := mesh.doc())
        yield Finding(f"{answering} answer with the name in their state", answering == PROGRAMS)
        yield Finding("no lease lapsed", (doc.alive, doc.leader) == (before.alive, before.leader))
        yield Finding(f"notes: {dict(Counter(note.kind for note in mesh.notes()))}")


def _running(doc: Document) -> int:
    return sum(state_of(doc, doc.programs[each.program], each) == "running" for each in doc.instances.values())


def _answering(doc: Document) -> int:
    count = 0
    for each in doc.instances.values():
        with suppress(OSError, KeyError), socket.create_connection(("127.0.0.1", each.ports["main"]), 5) as server:
            count += server.recv(200).decode() == each.program
    return count


def _cpu_s(mesh: Mesh) -> float:
    return sum(sum(psutil.Process(agent.pid).cpu_times()[:2]) for agent in mesh.agents.values())
