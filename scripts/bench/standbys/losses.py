"""What real databases lose with their member and its disk, and at a clean shutdown."""

import random
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from bench.findings import Finding, at_most
from bench.rig import rig
from bench.standbys.databases import Database, Load, databases
from bench.standbys.pair import declare, start_pair, until_synced

from tests.support.mesh import Mesh

LOSSES, SHUTDOWNS = 20, 3
# These only shorten the wait for the replacement.
TIMERS = {"lease": "2s", "fence": "1.5s", "replace_after": "2s"}
PAUSE_S = 0.002


def losses() -> Iterator[Finding]:
    chance = random.Random(1)
    with rig() as bench, databases() as found:
        mesh = bench.mesh
        start_pair(mesh)
        declare(mesh, found, TIMERS, standbys=1, sync_every="2s", on_loss="replace")
        for what, end, rounds, target_s in (("dead disks", _kill, LOSSES, 4), ("shutdowns", _shut_down, SHUTDOWNS, 0)):
            lost_s, writes = defaultdict(list), defaultdict(int)
            for _ in range(rounds):
                for database, (load, highest) in _lose(mesh, found, end, chance.uniform(2, 6)).items():
                    lost_s[database].append(load.lost_s(highest))
                    writes[database] += len(load.acknowledged_at)
            for database, each in lost_s.items():
                told = f"{database.title}, sound after {rounds} {what} and {writes[database]} writes"
                yield at_most(f"{told}; median loss {statistics.median(each):.1f} s, worst", max(each), target_s, " s")


def _lose(
    mesh: Mesh, found: Sequence[Database], end: Callable[[Mesh, str], None], after_s: float
) -> dict[Database, tuple[Load, int]]:
    holder = mesh.running(found[0].name).holder
    with ExitStack() as stack:
        loads = [stack.enter_context(Load(each, _highest(each), PAUSE_S)) for each in found]
        until_synced(mesh, *(each.name for each in found))
        time.sleep(after_s)
        end(mesh, holder)
    for each in found:
        mesh.running(each.name, on="b" if holder == "a" else "a")
    mesh.cli("member", "forget", holder, "--yes")
    shutil.rmtree(mesh.data_dir(holder))
    mesh.start(holder)
    return {each: (load, _highest(each)) for each, load in zip(found, loads, strict=True)}


def _highest(database: Database) -> int:
    with database.session() as ask:
        return database.highest(ask)


def _kill(mesh: Mesh, member: str) -> None:
    mesh.reboot(member)


def _shut_down(mesh: Mesh, member: str) -> None:
    mesh.run("agent", "stop", "--data-dir", mesh.data_dir(member))
    mesh.reboot(member)
