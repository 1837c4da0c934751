"""A large mesh: its file, and what its agents would have written."""

import hashlib
from collections.abc import Iterator

from meshctl.model.copies import CURRENT, Copy
from meshctl.model.leading import Leader
from meshctl.model.members import Alive, Load, Member, Report, Standing, Use
from meshctl.model.meshfile import parse_mesh_file
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program, ProgramHistory, Reservation
from meshctl.model.record import Record

MEMBERS, PROGRAMS = 1000, 10_000
GIB = 1 << 30
_LINEAGE = "5f0c2a9e7b3d4c61"


def mesh_file(programs: int, version: int = 1) -> str:
    return "\n".join(
        f"[programs.service-{n:05}]\n"
        f'command = ["/opt/app/{version}/serve", "--port", "${{MESH_PORT_MAIN}}", "--dir", "${{MESH_STATE_DIR}}"]\n'
        f'env = {{ TENANT = "tenant-{n}", LOG_LEVEL = "info" }}\n'
        f'cpu = {0.25 * (1 + n % 4)}\nmem = "{256 * (1 + n % 8)}MiB"\n'
        'ports = { main = "auto" }\nready = { tcp = "main" }\n'
        for n in range(programs)
    )


def idle_members(count: int) -> Iterator[Record]:
    for name in _names(count):
        yield from _member(name, {})


def running_mesh(members: int, programs: int) -> Iterator[Record]:
    """Each program runs, and has left a copy on the member that it came from."""
    names = _names(members)
    specs = list(parse_mesh_file(mesh_file(programs).encode(), "the file").programs.items())
    yield Leader(names[0])
    for position, name in enumerate(names):
        processes = {}
        for port, (program, spec) in enumerate(specs[position::members], 20_000):
            id = f"{program}:0"
            yield Program(program, _LINEAGE, spec)
            yield ProgramHistory(program, f"{program} moved from {names[position - 1]} to {name}", moved_at=100.0)
            held = {"reservation": Reservation.of(spec), "generation": 1, "has_state": True, "active": True}
            yield Instance(program, 0, _LINEAGE, name, 2, _LINEAGE, ports={"main": port}, **held)
            processes[id] = Process(id, _LINEAGE, 2, 1, "running", port, was_ready=True, started_at=1234.5)
        copies = [Copy(id, CURRENT, _LINEAGE, 2, _LINEAGE, verified=True) for id in processes]
        gone = specs[(position + 1) % members :: members]
        copies += [Copy(f"{each}:0", CURRENT, _LINEAGE, 1, sealed_for=_LINEAGE, superseded=True) for each, _ in gone]
        yield Report(name, processes, tuple(copies))
        yield from _member(name, dict.fromkeys(processes, Use(0.2, GIB // 5, GIB)))


def _names(count: int) -> list[str]:
    return [f"node-{n:04}" for n in range(count)]


def _member(name: str, use: dict[str, Use]) -> Iterator[Record]:
    digest = hashlib.sha256(name.encode()).hexdigest()
    yield Member(
        *(name, digest[:16], 32, 128 * GIB),
        labels={"name": name, "arch": "x86_64", "rack": name[:-1]},
        address="127.0.0.1:1",
        fingerprint=digest,
        secret_digest=digest,
        data_dir=f"/var/lib/meshctl/default/{name}",
        containment="cgroup v2",
        user="meshctl",
        cores=dict.fromkeys(range(32), 100),
    )
    yield Alive(name, digest[:16], digest[:32], digest[:32])
    yield Standing(name, up=True)
    yield Load(name, 1.5, 0.01, None, False, 1.4, 9 * GIB, 500 * GIB, use)
