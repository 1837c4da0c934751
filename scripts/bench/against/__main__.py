"""Runs each part of the benchmarks for a release and for this tree in turn, and compares their figures.

Each version runs its own benchmarks. Exits 1 if a figure is over 10 % worse, or this tree does not give it.
"""

import argparse
import compileall
import json
import math
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench.against import one_part
from bench.against.parts import PARTS, Short

from tests.support import releases
from tests.support.interrupts import run_until_interrupted

MOST_WORSE = 1.1

Figures = dict[tuple[str, bool], list[float]]


def options_given() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench-against", description=__doc__)
    parser.add_argument("revision", metavar="REV", nargs="?", default=releases.FIRST, help="default: 0.1.0")
    choices = sorted({*PARTS, *(name.partition(".")[0] for name in PARTS)})
    only = f"may be repeated: {', '.join(choices)}"
    parser.add_argument("--only", choices=choices, action="append", metavar="PART", help=only)
    parser.add_argument("--short", action="store_true", help="fewer parts, repeats and sizes")
    parser.add_argument("--rounds", type=int, default=1, metavar="N", help="compare the medians of N runs of each")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="for scheduler.trace, as in bench-sched")
    options = parser.parse_args()
    if not releases.has_commit(options.revision):
        parser.error(f"git has no commit {options.revision!r}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.trace and not options.trace.is_file():
        parser.error(f"{options.trace} is not a file")
    return options


def chosen(options: argparse.Namespace) -> Iterator[str]:
    for name, part in PARTS.items():
        named = name in (options.only or ())
        if not named and (options.only and name.partition(".")[0] not in options.only):
            continue
        if name == "scheduler.trace" and not options.trace:
            print(f"{name} is left out: it needs --trace")
        elif name == "scheduler.hbal" and not shutil.which("hbal"):
            print(f"{name} is left out: hbal is not on PATH")
        elif named or part.short or not options.short:
            yield name


def run(name: str, tree: Path, options: argparse.Namespace) -> list[str]:
    short = (options.short and PARTS[name].short) or Short()
    paths = [str(options.trace.absolute())] if name == "scheduler.trace" else []
    call = json.dumps([PARTS[name].function, short.constants, short.findings, paths])
    command = [*releases.importing_from(tree, tree / "scripts"), sys.executable, one_part.__file__, call]
    findings = [json.loads(line) for line in output_of(command, tree).splitlines() if line.startswith('["')]
    for text, met in findings:
        if met is False:
            print(f"  {'this tree' if tree == releases.ROOT else options.revision} missed a target: {text.strip()}")
    return [text for text, _ in findings]


def output_of(command: list[str], directory: Path) -> str:
    """When this is interrupted, so is the command, once, and it is given the time to end its mesh."""
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            output = process.communicate()[0]
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, str(directory))
    return output


def measure(name: str, release: Path, options: argparse.Namespace) -> tuple[Figures, Figures]:
    figures: dict[Path, Figures] = {release: defaultdict(list), releases.ROOT: defaultdict(list)}
    for round in range(options.rounds):
        for tree in reversed(figures) if round % 2 else figures:
            for key, value in PARTS[name].read(run(name, tree, options)).items():
                figures[tree][key].append(value)
    return figures[release], figures[releases.ROOT]


def times_worse(old: float, new: float, more_is_better: bool) -> float:
    cost, base = (old, new) if more_is_better else (new, old)
    return cost / base if base > 0 else math.inf if cost > base else 1.0


def compare(old: Figures, new: Figures) -> int:
    """Prints each figure, and returns how many fail."""
    failed = 0
    for key, values in old.items():
        if key not in new:
            print(f"  MISSING this tree does not give {key[0]}")
            failed += 1
            continue
        before, after = statistics.median(values), statistics.median(new[key])
        ratio = times_worse(before, after, more_is_better=key[1])
        failed += (worse := ratio > MOST_WORSE)
        print(f"  {'WORSE' if worse else 'ok':8}{ratio:5.2f}x {before:9g} -> {after:<9g} {key[0]}")
    for key in (key for key in new if key not in old):
        print(f"  {'new':28}{statistics.median(new[key]):<9g} {key[0]}")
    if not old:
        print("  MISSING the release gives no figure")
    return failed if old else 1


def main() -> int:
    options, failed = options_given(), 0
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="meshctl-release-") as directory:
        release = releases.unpack(options.revision, directory)
        release.chmod(0o755)  # one benchmark runs an agent as another user
        for tree in (release, releases.ROOT):
            compileall.compile_dir(tree / "meshctl", quiet=1)
        print(f"{options.revision} -> this tree. A ratio above 1 is worse.")
        for name in list(chosen(options)):
            print(f"== {name}")
            began = time.monotonic()
            try:
                failed += compare(*measure(name, release, options))
            except subprocess.CalledProcessError as error:
                print(f"  MISSING it failed in {error.cmd}")
                failed += 1
            print(f"  took {time.monotonic() - began:.0f} s")
    print(f"{failed} figures are over 10 % worse, or missing" if failed else "no figure is over 10 % worse")
    return int(failed > 0)


if __name__ == "__main__":
    run_until_interrupted(main)
