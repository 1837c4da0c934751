"""How soon `status` answers."""

from collections.abc import Iterator
from functools import partial

from bench.findings import Finding
from bench.rig import rig
from bench.scale.records import MEMBERS, PROGRAMS, running_mesh, write
from bench.scale.timing import against, bare, meshctl

RUNS = 5


def status() -> Iterator[Finding]:
    for members, programs, target_s in ((3, 10, 0.6), (MEMBERS, PROGRAMS, 2.0)):
        with rig() as (mesh, _, _):
            mesh.call(partial(write, records=running_mesh(members, programs)))
            states = [each["state"] for program in mesh.status()["programs"].values() for each in program["instances"]]
            yield Finding(f"{programs:,} programs run on {members:,} members", states == ["running"] * programs)
            peer = bare(mesh, "read", RUNS)
            for command in ("status", "status --all", "status --json"):
                yield against(f"{command}, median", meshctl(mesh, *command.split(), runs=RUNS), peer, target_s)
