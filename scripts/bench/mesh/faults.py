"""How long the mesh takes to get over a lost leader or a hung agent, and what an outage of the store costs."""

import signal
import time
from collections.abc import Iterator
from itertools import pairwise

from bench.findings import Finding, at_most
from bench.rig import DEFAULT_TICK, Rig, rig

from tests.support.mesh import wait_for

ROUNDS = 5
OUTAGE_S = 60


def takeover() -> Iterator[Finding]:
    with rig() as bench:
        bench.mesh.start("a", "b", "c", "d")
        bench.mesh.apply(policy=DEFAULT_TICK, count=bench.counter())
        for number, target_s in ((signal.SIGKILL, 6), (signal.SIGTERM, 1)):
            times = [takeover_s(bench, number) for _ in range(ROUNDS)]
            yield at_most(
                f"{number.name} in a handoff to its resumption, worst of {ROUNDS}", max(times), target_s, " s"
            )
        bench.ledger.assert_counts_by_one()
        yield Finding(f"each successor ended the same move; {bench.ledger.last().count} steps, none lost", True)


def takeover_s(bench: Rig, number: signal.Signals) -> float:
    mesh = bench.mesh
    leader = mesh.until(lambda doc: doc.leader).leader.name
    others = [name for name in mesh.agents if name != leader]
    if mesh.running("count").holder == leader:
        mesh.run("move", "count", others[0], "--wait")
    source = mesh.running("count").holder
    bench.ledger.hold_stops()
    mesh.run("move", "count", next(name for name in others if name != source))
    (move,) = mesh.until(lambda doc: any(each.phase == "handoff" for each in doc.moves.values())).moves
    began = time.monotonic()
    mesh.agents[leader].send_signal(number)
    wait_for(lambda: any(note.move == move for note in mesh.notes("move_resumed")))
    took = time.monotonic() - began
    bench.ledger.hold_stops(False)
    wait_for(lambda: any(note.move == move for note in mesh.notes("move_done")))
    mesh.agents[leader].wait()
    mesh.start(leader)
    return took


def fence() -> Iterator[Finding]:
    with rig() as bench:
        mesh, ledger = bench.mesh, bench.ledger
        mesh.start("a", "b", "c")
        mesh.apply(policy=DEFAULT_TICK, count=bench.counter(on_loss="replace"))
        for leads in (False, True):
            times = [_replacement_s(bench, leads) for _ in range(3)]
            who = "the leader" if leads else "a follower"
            yield at_most(f"SIGSTOP of {who} to its program running elsewhere, worst of 3", max(times), 10, " s")
        ledger.assert_one_writer()
        yield Finding("it never ran in two places", True)


def _replacement_s(bench: Rig, leads: bool) -> float:
    mesh, ledger = bench.mesh, bench.ledger
    leader = mesh.until(lambda doc: doc.leader and len(doc.alive) == len(doc.loads) == 3).leader.name
    hung = leader if leads else next(name for name in mesh.agents if name != leader)
    mesh.running("count")
    mesh.run("move", "count", hung, "--wait")
    epoch, began = mesh.running("count", on=hung).epoch, time.monotonic()
    mesh.signal(hung, signal.SIGSTOP)
    first = wait_for(lambda: next((step for step in ledger.steps() if step.epoch > epoch), None), every_s=0.25)
    mesh.signal(hung, signal.SIGCONT)
    return first.at - began


def outage() -> Iterator[Finding]:
    with rig(nodes=3) as bench:
        mesh, etcd = bench.mesh, bench.etcd
        mesh.start("a", "b", "c")
        mesh.apply(policy=DEFAULT_TICK, count=bench.counter(), web={"command": ["sleep", "1h"], "migrate": "stateless"})
        for how, nodes, cut, heal in (
            ("refuses", (0, 1, 2), etcd.kill, lambda node: etcd.start(node, wait=False)),
            ("hangs", (0, 1, 2), etcd.pause, etcd.resume),
            ("has no quorum", (0, 1), etcd.kill, lambda node: etcd.start(node, wait=False)),
        ):
            before, began = _pids(bench), time.monotonic()
            for node in nodes:
                cut(node)
            time.sleep(OUTAGE_S)
            for node in nodes:
                heal(node)
            for node in nodes:
                etcd.wait_ready(node)
            time.sleep(15)  # past lease + replace_after, when a wrong replacement would come
            pause = max(b.at - a.at for a, b in pairwise(bench.ledger.steps()) if b.at > began)
            text = f"the store {how} for {OUTAGE_S} s: the same processes run on; longest pause {pause * 1000:.0f} ms"
            yield Finding(text, _pids(bench) == before and pause < 1)
        bench.ledger.assert_counts_by_one()


def _pids(bench: Rig) -> list[int]:
    return [bench.mesh.pid(name) for name in ("count", "web")]
