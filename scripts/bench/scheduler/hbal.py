"""Skewed clusters, and Ganeti's hbal on them."""

import math
import random
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

_CORES = (1, 1, 2, 2, 4, 8)
_MIB = (512, 1024, 2048, 2048, 4096, 8192)
_FILL = 0.8
_DEADLINE_S = 300


class Cluster(NamedTuple):
    members: int
    capacity: np.ndarray  # cores and MiB of each member
    sizes: np.ndarray  # one such row a program
    homes: list[int]

    def booked(self, homes: list[int]) -> np.ndarray:
        totals = np.zeros((self.members, 2), dtype=int)
        np.add.at(totals, homes, self.sizes)
        return totals

    def spread(self, homes: list[int]) -> np.ndarray:
        """The standard deviations of the members' CPU and memory use."""
        return (self.booked(homes) / self.capacity).std(axis=0)


class Balanced(NamedTuple):
    homes: list[int]
    moves: int
    cpu_s: float


def skewed(members: int, programs: int, seed: int) -> Cluster:
    """Equal members, of which half are 80 % full and half are empty."""
    rng, half = random.Random(seed), members // 2
    sizes = np.array([(rng.choice(_CORES), rng.choice(_MIB)) for _ in range(programs)])
    capacity = np.array([math.ceil(total / half / _FILL) for total in sizes.sum(axis=0)])
    room, homes = np.tile(capacity, (half, 1)), [0] * programs
    for program in np.argsort(-(sizes / capacity).max(axis=1), kind="stable"):
        homes[program] = rng.choice(np.flatnonzero((room > sizes[program]).all(axis=1)).tolist())
        room[homes[program]] -= sizes[program]
    return Cluster(members, capacity, sizes, homes)


def balance(cluster: Cluster, max_moves: int | None = None) -> Balanced:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster")
        path.write_text(_described(cluster))
        # Without --ignore-dynu it would even out the numbers of instances, and not their sizes.
        command = ["hbal", f"--text-data={path}", "--ignore-dynu"]
        command += [] if max_moves is None else [f"--max-length={max_moves}"]
        before = _children_cpu_s()
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_DEADLINE_S).stdout
        cpu_s = _children_cpu_s() - before
    homes = list(cluster.homes)
    steps = [words for words in map(str.split, output.splitlines()) if words[3:4] == ["=>"]]
    for _, program, _, _, target, *_ in steps:
        homes[int(program[1:])] = int(target[1:])
    return Balanced(homes, len(steps), cpu_s)


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _described(cluster: Cluster) -> str:
    """In htools' text format: groups, nodes, instances, tags, policies. Storage is shared, so that any move goes."""
    (cores, mib), booked = cluster.capacity, cluster.booked(cluster.homes)
    nodes = [
        (f"m{n:04}", mib, 0, mib - booked[n, 1], 1000, 1000, cores, "N" if n else "M", "g", 1, "", "N", 1, 0, 1.0)
        for n in range(cluster.members)
    ]
    instances = [
        (f"p{n:05}", size[1], 0, size[0], "running", "Y", f"m{home:04}", "", "sharedfile", "", 0, "-")
        for n, (size, home) in enumerate(zip(cluster.sizes, cluster.homes, strict=True))
    ]
    limits = ("128,1,0,0,1,0", "1,1,0,0,0,0;1048576,1024,1048576,16,8,12", "sharedfile", 1.0, 32.0)
    tables = [[("all", "g", "preferred", "", "")], nodes, instances, [], [("", *limits), ("all", *limits)]]
    return "\n".join("".join("|".join(map(str, row)) + "\n" for row in table) for table in tables)
