"""How soon `status` answers."""

from collections.abc import Iterator
from functools import partial

from bench.findings import Finding
from bench.rig import rig
from bench.scale.records import MEMBERS, PROGRAMS, running_mesh
from bench.scale.timing import against, bare, median, meshctl

from tests.support.seeding import write_all

RUNS = 5
COMMANDS = ("status", "status --all", "status --json")


def status() -> Iterator[Finding]:
    for members, programs, target_s in ((3, 10, 0.6), (MEMBERS, PROGRAMS, 2.0)):
        with rig() as (mesh, _, _):
            mesh.call(partial(write_all, records=running_mesh(members, programs)))
            states = [each["state"] for program in mesh.status()["programs"].values() for each in program["instances"]]
            yield Finding(f"{programs:,} programs run on {members:,} members", states == ["running"] * programs)
            # In turns, so that others' load on the machine falls on all alike.
            rounds = [[bare(mesh, "read"), *(meshctl(mesh, *each.split()) for each in COMMANDS)] for _ in range(RUNS)]
            peer, *medians = map(median, zip(*rounds, strict=True))
            for command, took in zip(COMMANDS, medians, strict=True):
                yield against(f"{command}, median", took, peer, target_s)
