"""What makes a member busy, how soon its guests then leave, and what the sensors cost. All on default policy."""

import math
import time
from collections.abc import Callable, Iterator

import psutil
from bench.findings import Finding, at_most
from bench.owner.desk import SPARE, SPIN, declare, keep_off_the_core, owner_runs, start_desk
from bench.rig import agent_and_keeper, rig

from meshctl.model.policy import Policy
from meshctl.sched.members.owner_busy import why_busy
from tests.support.mesh import Mesh, wait_for

HOLD_S = Policy().owner_hold
IDLE_S = 30
# Guests that fork, detach and come and go, so that none of it may be mistaken for the owner's work.
CHURN = ["sh", "-c", "(setsid sh -c 'while :; do :; done' &); while :; do (env true); done"]
BUILD = "seq 1000000 | xargs -P 4 -n 1 sh -c 'i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done'"


def latch() -> Iterator[Finding]:
    keep_off_the_core()
    with rig() as bench:
        mesh = bench.mesh
        declare(mesh, spin={"command": SPIN}, churn={"command": CHURN})
        start_desk(mesh, "--owned")
        mesh.running("spin")
        mesh.running("churn")
        time.sleep(2 * HOLD_S)
        yield _stayed_free(mesh, f"guests that saturate it for {2 * HOLD_S:g} s")
        with owner_runs(*SPIN):
            time.sleep(3)
        time.sleep(HOLD_S)
        yield _stayed_free(mesh, "a burst of 3 s")
        with owner_runs("sh", "-c", BUILD):
            began = time.monotonic()
            busy = why_busy(mesh.until(lambda doc: why_busy(doc, "desk")), "desk")
            took = time.monotonic() - began
        yield Finding(f"a parallel build of short-lived processes: busy after {took:.1f} s ({busy})", took >= HOLD_S)


def _stayed_free(mesh: Mesh, what: str) -> Finding:
    notes = mesh.notes("busy")
    return Finding(f"{what}: {notes[0].text if notes else 'not busy'}", not notes)


def leave() -> Iterator[Finding]:
    keep_off_the_core()
    with rig() as bench:
        mesh, ledger = bench.mesh, bench.ledger
        # Pinned, so that they take no turn at moving and only the member can get them off the CPU.
        spinners = {kind: {"command": SPIN, "on_owner": kind, "pin": ["desk"]} for kind in ("freeze", "evict")}
        declare(mesh, count=bench.counter(), **spinners)
        start_desk(mesh, "--owned")
        pids = {name: mesh.pid(name) for name in ("count", *spinners)}
        mesh.start("spare", options=("--cpus", ",".join(map(str, SPARE))))
        time.sleep(2)
        quiet = ledger.route() == ["desk"] and not mesh.notes("busy", "holding")
        gone = {"freeze": lambda: _is_frozen(pids["freeze"]), "evict": lambda: not psutil.pid_exists(pids["evict"])}
        with owner_runs(*SPIN):
            began = time.monotonic()
            for kind, at in _times(gone).items():
                yield at_most(f"from the owner's load to a guest off the CPU, {kind}", at - began, HOLD_S + 2, " s")
            while ledger.last().member != "spare" and time.monotonic() < began + 30:
                time.sleep(0.5)
        arrived = next((step.at for step in ledger.steps() if step.member == "spare"), math.inf)
        yield at_most("from the owner's load to a guest running elsewhere", arrived - began, 20, " s")
        yield Finding("nothing else loaded the machine", quiet and not why_busy(mesh.doc(), "spare"))
        ledger.assert_counts_by_one()


def _times(conditions: dict[str, Callable[[], bool]]) -> dict[str, float]:
    """When each first held."""
    times: dict[str, float] = {}

    def all_held() -> bool:
        times.update({name: time.monotonic() for name, holds in conditions.items() if name not in times and holds()})
        return len(times) == len(conditions)

    wait_for(all_held)
    return times


def _is_frozen(pid: int) -> bool:
    """A spinner is always runnable otherwise."""
    return psutil.Process(pid).status() != psutil.STATUS_RUNNING


def cost() -> Iterator[Finding]:
    with rig() as bench:
        mesh = bench.mesh
        mesh.start("leader")
        mesh.start("plain")
        mesh.start("sensing", options=("--owned", "--owner-probe", "false"))
        time.sleep(2)
        before = {name: _cpu_s(mesh, name) for name in ("plain", "sensing")}
        time.sleep(IDLE_S)
        used = {name: (_cpu_s(mesh, name) - before[name]) / IDLE_S * 100 for name in before}
        yield at_most(f"idle member with every sensor (without: {used['plain']:.2f} %), CPU", used["sensing"], 1, " %")


def _cpu_s(mesh: Mesh, name: str) -> float:
    """Of the agent, the probes that it has run, and the keeper."""
    return sum(sum(process.cpu_times()[:4]) for process in agent_and_keeper(mesh, name))
