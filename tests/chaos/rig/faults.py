"""The kinds of fault. Each lasts as long as its `with` block."""

import os
import random
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

import psutil

from meshctl.model.moves import Move
from tests.chaos.rig.cluster import BACKUP, STORES, Cluster

Victims = tuple[str, ...]


class Missed(Exception):
    """The victim was not there to be hit."""


class Kind(NamedTuple):
    name: str
    role: str
    strike: Callable[[Cluster, Victims], AbstractContextManager[None]]


def victims(role: str, move: Move, leader: str, chance: random.Random) -> Victims:
    return {
        "leader": (leader,),
        "source": (move.source,),
        "target": (move.target,),
        "either": (chance.choice((move.source, move.target)),),
        "both": (move.source, move.target),
        "store": (chance.choice(STORES),),
        "cluster": STORES,
        "quorum": tuple(chance.sample(STORES, 2)),
    }[role]


def _servers(cluster: Cluster, nodes: Victims) -> list[psutil.Process]:
    if any(cluster.servers[node].poll() is not None for node in nodes):
        raise Missed
    return [psutil.Process(cluster.servers[node].pid) for node in nodes]


def _keeper(cluster: Cluster, nodes: Victims) -> psutil.Process:
    if (keeper := cluster.keeper(nodes[0])) is None:
        raise Missed
    return keeper


@contextmanager
def _suspended(processes: list[psutil.Process]) -> Iterator[None]:
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def kill(cluster: Cluster, nodes: Victims) -> Iterator[None]:
    for server in _servers(cluster, nodes):
        server.kill()
    cluster.kept_down.update(nodes)
    try:
        yield
    finally:
        cluster.kept_down.difference_update(nodes)


@contextmanager
def power_off(cluster: Cluster, nodes: Victims) -> Iterator[None]:
    with kill(cluster, nodes):
        cluster.power_off(nodes[0])
        yield


def stop(cluster: Cluster, nodes: Victims) -> AbstractContextManager[None]:
    return _suspended(_servers(cluster, nodes))


@contextmanager
def kill_keeper(cluster: Cluster, nodes: Victims) -> Iterator[None]:
    _keeper(cluster, nodes).kill()
    yield  # its agent starts another


def stop_keeper(cluster: Cluster, nodes: Victims) -> AbstractContextManager[None]:
    return _suspended([_keeper(cluster, nodes)])


def cut_from_store(cluster: Cluster, nodes: Victims) -> AbstractContextManager[None]:
    return cluster.network.cut(nodes, [node for node in STORES if node not in nodes])


def cut_apart(cluster: Cluster, nodes: Victims) -> AbstractContextManager[None]:
    return cluster.network.cut(nodes[:1], nodes[1:])


@contextmanager
def fill_disk(cluster: Cluster, nodes: Victims) -> Iterator[None]:
    disk = cluster.directory / nodes[0]
    try:
        with open(disk / "filler", "wb", buffering=0) as filler, suppress(OSError):
            os.posix_fallocate(filler.fileno(), 0, max(shutil.disk_usage(disk).free - (32 << 20), 1))
            filler.seek(0, os.SEEK_END)
            while True:
                filler.write(bytes(1 << 20))
        yield
    finally:
        (disk / "filler").unlink()


@contextmanager
def restore(cluster: Cluster, nodes: Victims) -> Iterator[None]:
    """The backup is taken at the start. At the end the cluster goes back to it, and all since is lost."""
    (backup := cluster.directory / BACKUP).mkdir(exist_ok=True)
    with stop(cluster, nodes):
        subprocess.run(["cp", "-a", "--sparse=always", *nodes, backup], cwd=cluster.directory, check=True)
    yield
    for node in nodes:
        cluster.servers[node].kill()
    for node in nodes:
        cluster.servers[node].wait()
        shutil.rmtree(cluster.directory / node)
        (backup / node).rename(cluster.directory / node)


RESTORE = Kind("restore etcd from a backup", "cluster", restore)
_AGENTS = ("leader", "source", "target")
KINDS = (
    *(Kind(f"SIGKILL the {role}", role, kill) for role in _AGENTS),
    *(Kind(f"SIGSTOP the {role}", role, stop) for role in _AGENTS),
    *(Kind(f"cut the {role} from the store", role, cut_from_store) for role in _AGENTS),
    Kind("cut the source from the target", "both", cut_apart),
    Kind("SIGKILL a keeper", "either", kill_keeper),
    Kind("SIGSTOP a keeper", "either", stop_keeper),
    Kind("SIGKILL all on a member", "either", power_off),
    Kind("SIGKILL an etcd node", "store", kill),
    Kind("SIGSTOP an etcd node", "store", stop),
    Kind("cut an etcd node from the others", "store", cut_from_store),
    Kind("SIGKILL two etcd nodes", "quorum", kill),
    Kind("SIGSTOP two etcd nodes", "quorum", stop),
    *(Kind(f"fill the disk of the {role}", role, fill_disk) for role in ("source", "target")),
    RESTORE,
)
