"""How soon `apply` is done, and what an interrupted one leaves."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import trio
from bench.findings import Finding
from bench.rig import rig
from bench.scale.records import MEMBERS, PROGRAMS, idle_members, mesh_file
from bench.scale.timing import against, bare, meshctl

from meshctl.model.meshfile import parse_mesh_file
from meshctl.model.programs import Instance, Program
from meshctl.store.mesh import MeshStore
from tests.support.mesh import MESHCTL, Mesh, wait_for
from tests.support.seeding import write_all

TARGET_S = 30


def apply() -> Iterator[Finding]:
    with _members() as mesh:
        for what, version in (("new", 1), ("unchanged", 1), ("changed", 2)):
            took = meshctl(mesh, "apply", _file(mesh, version))
            yield against(f"apply of {PROGRAMS:,} {what} programs", took, bare(mesh, "copy"), TARGET_S)


def interrupted() -> Iterator[Finding]:
    with _members() as mesh:
        for version in (1, 2):
            file = _file(mesh, version)
            mesh.call(partial(_kill_midway, command=[*MESHCTL, "apply", str(file)], env=mesh.env))
            written = sum(each.generation == version for each in _programs(mesh).values())
            yield Finding(f"SIGKILL left {written:,} programs of version {version}", 0 < written < PROGRAMS)
            meshctl(mesh, "apply", file)
            yield _is_exactly(mesh, file, version)


def placing() -> Iterator[Finding]:
    """The leader is a real agent. It is cordoned, so that it places the programs on members that are only records."""
    with _members() as mesh:
        mesh.start("leader")
        mesh.run("cordon", "leader")
        file, began = _file(mesh, 1), time.monotonic()
        took = meshctl(mesh, "apply", file)
        meanwhile = _placed(mesh)
        wait_for(lambda: _placed(mesh) == PROGRAMS, timeout_s=300, every_s=2)
        yield Finding(f"placed: {meanwhile:,} when it returned, and all after {time.monotonic() - began:.0f} s")
        yield against(f"apply of {PROGRAMS:,} programs under a leader", took, bare(mesh, "copy"), TARGET_S)
        yield _is_exactly(mesh, file, 1)


@contextmanager
def _members() -> Iterator[Mesh]:
    with rig() as (mesh, _, _):
        mesh.call(partial(write_all, records=idle_members(MEMBERS)))
        yield mesh


def _file(mesh: Mesh, version: int) -> Path:
    path = mesh.directory / "mesh.toml"
    path.write_text(mesh_file(PROGRAMS, version))
    return path


async def _kill_midway(mesh: MeshStore, command: list[str], env: dict[str, str]) -> None:
    async with mesh.follow((Program.key_of(), f"{Program.TABLE}0")) as updates:
        await anext(updates)
        process = await trio.lowlevel.open_process(command, env=env, stdout=subprocess.DEVNULL)
        try:
            with trio.fail_after(120):
                written = 0
                while written < PROGRAMS / 3:
                    written += len((await anext(updates)).changes)
        finally:
            process.kill()
            await process.wait()


def _programs(mesh: Mesh) -> dict[str, Program]:
    return mesh.call(lambda store: store.read(Program)).programs


def _placed(mesh: Mesh) -> int:
    return sum(each.holder is not None for each in mesh.call(lambda store: store.read(Instance)).instances.values())


def _is_exactly(mesh: Mesh, file: Path, generation: int) -> Finding:
    wanted = parse_mesh_file(file.read_bytes(), file.name).programs
    found = {name: (each.spec, each.generation) for name, each in _programs(mesh).items()}
    exact = found == {name: (spec, generation) for name, spec in wanted.items()}
    return Finding(f"then the mesh is exactly the file, and every generation is {generation}", exact)
