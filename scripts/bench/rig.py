"""A mesh on an etcd of its own, with default timers."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.etcd import EtcdCluster
from tests.support.ledger import Ledger
from tests.support.mesh import Mesh

DEFAULT_TICK = {"tick": "1s"}


class Rig(NamedTuple):
    mesh: Mesh
    etcd: EtcdCluster | None  # a mesh with roles has its own
    ledger: Ledger

    def counter(self, **keys: object) -> dict[str, object]:
        return {"command": self.ledger.command(), "ready": {"command": ["test", "-s", "count"]}, **keys}


def agent_and_keeper(mesh: Mesh, name: str) -> list[psutil.Process]:
    data_dir = str(mesh.data_dir(name))
    return [process for process in psutil.process_iter(["cmdline"]) if data_dir in str(process.info["cmdline"])]


@contextmanager
def rig(nodes: int = 1, *, real_load: bool = False) -> Iterator[Rig]:
    with (
        tempfile.TemporaryDirectory(prefix="meshctl-bench-") as directory,
        EtcdCluster(Path(directory, "etcd"), nodes, election_ms=1000) as etcd,
        Mesh(etcd.url, directory) as mesh,
    ):
        if not real_load:
            mesh.ignore_real_load()
        try:
            yield Rig(mesh, etcd, Ledger(Path(directory, "ledger")))
        except Exception:
            print(mesh.logs(), file=sys.stderr)  # they are about to be deleted
            raise
