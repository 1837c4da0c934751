"""One real leader on a real etcd serves light members whose owners come and go; then it is killed, and a second
real agent takes over. Exits 1 if a target is missed."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import trio
from bench.findings import Finding
from bench.soak.run import SAMPLES, Plan, Results, Soak, rates

from meshctl.model.notes import NOTES_KEPT
from tests.support.etcd import EtcdCluster
from tests.support.interrupts import run_until_interrupted
from tests.support.mesh import Mesh

TAKEOVER_S = 8.0
LEVEL = 1.05  # the last quarter's mean against the third's


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def outcomes(results: Results) -> Iterator[Finding]:
    cpu, writes = rates(*results.idle)
    yield Finding(f"idle: {writes:.1f} writes a second; the leader takes {cpu:.1%} of a core")
    done, failed = results.notes["move_done"], results.notes["move_failed"]
    yield Finding(f"{done} moves done, {failed} failed; {results.rejoins} light members' leases lapsed", done > 0)
    yield Finding("one leader led for the whole soak", results.led_throughout)
    quarter = SAMPLES // 4
    third, last = results.readings[-2 * quarter : -quarter], results.readings[-quarter:]
    full = third[0].notes >= NOTES_KEPT
    if not full:
        yield Finding(f"too short to judge growth: the notes had not reached their cap of {NOTES_KEPT:,} by half time")
    for what, name in (("the leader's memory", "rss"), ("the database", "database")):
        ratio = mean(getattr(each, name) for each in last) / mean(getattr(each, name) for each in third)
        text = f"{what}, last quarter against third: {ratio:.3f}x (target: at most {LEVEL}x)"
        yield Finding(text, ratio <= LEVEL if full else None)
    times = ", ".join(f"{each:.1f}" for each in results.takeovers_s)
    text = f"takeover after SIGKILL: {times} s (target: under {TAKEOVER_S:g} s)"
    yield Finding(text, max(results.takeovers_s) < TAKEOVER_S)


def soak(plan: Plan, directory: Path) -> Results:
    with EtcdCluster(directory / "etcd") as etcd, Mesh(etcd.url, directory) as agents:
        try:
            agents.start("first")
            agents.start("second")
            run = Soak(plan, agents, etcd.endpoints[0])
            trio.run(run.run)
        except Exception:
            print(agents.logs(), file=sys.stderr)
            raise
        return run.results


def main() -> int:
    parser = argparse.ArgumentParser("soak", description=__doc__)
    parser.add_argument("--members", type=positive, default=200)
    parser.add_argument("--programs", type=positive, default=2000)
    parser.add_argument("--minutes", type=positive, default=20)
    parser.add_argument("--takeovers", type=positive, default=5)
    parser.add_argument("--seed", type=int, default=1, help="picks whose owner comes when")
    options = parser.parse_args()
    if options.members < 10 or options.programs > 20 * options.members:
        parser.error("it needs at least 10 members, and one for every 20 programs")
    if not shutil.which("etcd"):
        parser.error("there is no `etcd` on PATH")
    plan = Plan(options.members, options.programs, 60 * options.minutes, options.takeovers, options.seed)
    with tempfile.TemporaryDirectory(prefix="meshctl-soak-") as directory:
        found = list(outcomes(soak(plan, Path(directory))))
    print(*found, sep="\n")
    return int(any(each.met is False for each in found))


if __name__ == "__main__":
    run_until_interrupted(main)
