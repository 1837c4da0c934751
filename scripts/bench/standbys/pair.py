"""Two members that stand by for each other, each on a machine of its own, and a third that only leads."""

import time
from collections.abc import Sequence

from bench.rig import DEFAULT_TICK
from bench.standbys.databases import Database

from tests.support.mesh import Mesh


def start_pair(mesh: Mesh, b_options: Sequence[str] = ()) -> None:
    mesh.start("leader")
    for name, uid in (("a", 2001), ("b", 2002)):
        mesh.add_machine(name, accounts={"guest": uid})
    mesh.start("a")
    mesh.start("b", options=b_options)


def set_the_leader_aside(mesh: Mesh) -> None:
    """After an `apply`, in which it may have become a standby. A cordon would not undo that."""
    mesh.cli("drain", "leader")
    mesh.until(lambda doc: not doc.standing_by["leader"])


def declare(mesh: Mesh, found: Sequence[Database], policy: dict[str, object] | None = None, **keys: object) -> None:
    """On a, with b as their standby."""
    specs = {each.name: each.spec() | keys for each in found}
    mesh.apply(on="a", policy=DEFAULT_TICK | (policy or {}), **specs)
    set_the_leader_aside(mesh)
    for each in found:
        mesh.running(each.name)
        with each.session() as ask:
            each.prepare(ask)


def sync_every(mesh: Mesh, database: Database, every: str) -> None:
    mesh.apply(policy=DEFAULT_TICK, **{database.name: database.spec() | {"standbys": 1, "sync_every": every}})


def until_synced(mesh: Mesh, *names: str, timeout_s: float = 120) -> None:
    """Each standby then has a copy that was taken after this call."""
    began = time.time()

    def is_synced(doc, id: str) -> bool:
        instance, copies = doc.instances[id], doc.standbys_of(id)
        is_fresh = [
            doc.has_standby_copy(instance, name) and copies[name].taken_at > began for name in instance.standbys
        ]
        return bool(is_fresh) and all(is_fresh)

    mesh.until(lambda doc: all(is_synced(doc, f"{name}:0") for name in names), timeout_s)
