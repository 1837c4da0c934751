"""Evenness, moves and the cost of a decision, beside hbal on the same clusters."""

import shutil
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from bench.findings import Finding, at_least, at_most
from bench.scheduler import hbal
from bench.scheduler.common import NO_TIMERS, play
from bench.scheduler.hbal import Balanced, Cluster

_SEEDS = range(1, 6)
_TIMED_MOVES = 5


class _Setting(NamedTuple):
    name: str
    duration_s: float
    policy: dict[str, float]


_NO_TIMERS = _Setting("no timers, min_gain = 0.01", 30, NO_TIMERS | {"min_gain": 0.01})
# The load is constant, so a long tick only delays each move.
_DEFAULT = _Setting("the default policy", 2 * 86400, {"tick": 60})


def run() -> Iterator[Finding]:
    if shutil.which("hbal") is None:
        yield Finding("skipped: hbal is not on PATH (Debian: ganeti-htools)")
        return
    yield from _evenness(_DEFAULT)
    yield from _evenness(_NO_TIMERS)
    yield from _speed()


def _evenness(setting: _Setting) -> Iterator[Finding]:
    yield Finding(f"with {setting.name}:")
    rows = []
    for seed in _SEEDS:
        cluster = hbal.skewed(10, 100, seed)
        both = [
            (*cluster.spread(each.homes), each.moves) for each in (_balance(cluster, setting), hbal.balance(cluster))
        ]
        rows.append(both)
        ours, theirs = ("{2} moves, spread {0:.4f} CPU, {1:.4f} memory".format(*each) for each in both)
        yield Finding(f"10 x 100, seed {seed}: {ours}; hbal: {theirs}")
    ours_mean, theirs_mean = np.mean(rows, axis=0)
    cpu, mem, moves = ours_mean / theirs_mean
    yield Finding(f"spread against hbal's: {cpu:.2f}x in CPU, {mem:.2f}x in memory")
    yield at_most("spread of both together against hbal's", ours_mean[:2].sum() / theirs_mean[:2].sum(), 1)
    yield at_most("moves against hbal's", moves, 1.15)


def _speed() -> Iterator[Finding]:
    cluster = hbal.skewed(50, 500, 1)
    ours, theirs = _balance(cluster, _NO_TIMERS), hbal.balance(cluster, _TIMED_MOVES)
    ours_s = ours.cpu_s / ours.moves
    theirs_s = (theirs.cpu_s - hbal.balance(cluster, 0).cpu_s) / theirs.moves
    yield Finding(f"50 x 500: {ours_s * 1000:.1f} ms a move, all calls of {ours.moves} moves; hbal: {theirs_s:.2f} s")
    yield at_least("speed of a decision against hbal's", theirs_s / ours_s, 100)


def _balance(cluster: Cluster, setting: _Setting) -> Balanced:
    cores, mib = cluster.capacity.tolist()
    programs = {
        f"p{n:05}": {"cpu": size[0], "mem": f"{size[1]}MiB", "on": f"m{home:04}"}
        for n, (size, home) in enumerate(zip(cluster.sizes.tolist(), cluster.homes, strict=True))
    }
    result = play(
        sim={"duration": setting.duration_s, "move_time": "10ms"},
        policy=setting.policy | {"reserve": 0},
        members={f"m{n:04}": {"cpu": cores, "mem": f"{mib}MiB"} for n in range(cluster.members)},
        programs=programs,
    )
    if result.moves[-1].at_s > setting.duration_s / 2:
        raise RuntimeError("the mesh did not come to rest")
    return Balanced([int(result.placements[name][0][1:]) for name in programs], len(result.moves), sum(result.step_s))
