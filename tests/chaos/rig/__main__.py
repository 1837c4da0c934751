"""Moves counters between four real agents on a real three-node etcd, each in a network namespace, while it kills,
stops and cuts them off, fills their disks, and restores etcd from backups. The counters' ledgers, outside the mesh,
are the judge. Exits 1 if a promise is broken, and then keeps the logs."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import trio

from tests.chaos.rig import judge
from tests.chaos.rig.cluster import MEMBERS, STORES, Cluster
from tests.chaos.rig.faults import KINDS
from tests.chaos.rig.network import Network
from tests.chaos.rig.run import PHASES, PROGRAMS, Chaos, Plan
from tests.support.interrupts import run_until_interrupted

_SHOWN = 20


def breaches(chaos: Chaos, cluster: Cluster) -> Iterator[str]:
    yield from (*chaos.breaches, *cluster.surprises, *cluster.tracebacks(), *judge.check_verdicts(chaos.notes))
    for name, ledger in chaos.ledgers.items():
        allowed = _losses(chaos, name) if PROGRAMS[name].get("on_loss") == "replace" else []
        yield from (f"{name}: {breach}" for breach in (*judge.check_ledger(ledger.steps(), allowed), *ledger.torn()))


def _losses(chaos: Chaos, name: str) -> list[judge.Loss]:
    return judge.losses(chaos.all_notes, name, time.time() - time.monotonic())


def summary(chaos: Chaos, took_s: float) -> Iterator[str]:
    yield f"{'fault':<34}{''.join(f'{phase:>9}' for phase in (*PHASES, 'unsure'))}"
    for kind in KINDS:
        yield f"{kind.name:<34}{''.join(f'{chaos.landed[kind.name, phase]:>9}' for phase in (*PHASES, None))}"
    done, failed = chaos.verdicts["move_done"], chaos.verdicts["move_failed"]
    yield f"{done} moves done, {failed} ended as failed, {chaos.landed.total()} faults, in {took_s:.0f} s"
    takeovers = max(sum(note.kind == "leader" for note in chaos.all_notes) - 1, 0)
    replaced = sum(len(_losses(chaos, name)) for name in PROGRAMS)
    found = sum("goes on from its newest copy" in note.text for note in chaos.all_notes)
    steps = sum(len(ledger.steps()) for ledger in chaos.ledgers.values())
    on_standbys = sum(loss.age_s is not None for name in PROGRAMS for loss in _losses(chaos, name))
    yield f"{replaced} replacements, {on_standbys} of them on a standby's copy"
    yield f"{takeovers} takeovers, {found} found after a restore, {steps} steps in the ledgers"


def play(plan: Plan, network: Network, directory: Path) -> list[str]:
    began = time.monotonic()
    with Cluster(network, directory) as cluster:
        chaos = Chaos(plan, cluster)
        trio.run(chaos.run)
    print(*summary(chaos, time.monotonic() - began), sep="\n")
    return list(breaches(chaos, cluster))


def main() -> int:
    parser = argparse.ArgumentParser("chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="picks the faults' order, phases and lengths")
    parser.add_argument("--moves", type=int, default=1000, help="go on until this many moves are done (1000)")
    parser.add_argument("--faults", type=int, default=252, help="and this many faults have landed (252)")
    parser.add_argument("--minutes", type=float, default=40, help="but fail after this long (40)")
    parser.add_argument("--keep", action="store_true", help="keep the logs and ledgers of a run that passes too")
    options = parser.parse_args()
    if not 0 < options.minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and at most a day")
    if missing := [tool for tool in ("etcd", "ip", "nft", "nsenter") if not shutil.which(tool)]:
        parser.error(f"not on PATH: {', '.join(missing)} (Debian: etcd-server, iproute2, nftables, util-linux)")
    try:
        network = Network(MEMBERS + STORES)
    except PermissionError:
        parser.error("making network namespaces needs root")
    directory, found = Path(tempfile.mkdtemp(prefix="meshctl-chaos-")), []
    print(f"seed {options.seed}; follow it in {directory}/story.log", flush=True)
    try:
        found = play(Plan(options.seed, options.moves, options.faults, 60 * options.minutes), network, directory)
    finally:
        if not (found or options.keep):
            shutil.rmtree(directory)
    for breach in found[:_SHOWN]:
        print(f"BROKEN {breach}")
    print(f"{len(found)} breaches; see {directory}" if found else "no overlap, no count lost, no move left open")
    return int(bool(found))


if __name__ == "__main__":
    run_until_interrupted(main)
