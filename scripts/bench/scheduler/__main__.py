"""Measures the scheduler beside its peers and targets. All times are CPU time. Exits 1 if a target is missed."""

import argparse
import sys
from pathlib import Path

from bench.scheduler import balance, cores, groups, scale, topsis, trace, unplaceable

PARTS = ("topsis", "cores", "hbal", "trace", "scale", "groups", "unplaceable")


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text)


def main() -> int:
    parser = argparse.ArgumentParser("bench-sched", description=__doc__)
    parser.add_argument("--topsis-cases", type=existing_file, metavar="FILE", help=topsis.FORMAT)
    parser.add_argument("--cpu-cases", type=existing_file, metavar="FILE", help=cores.FORMAT)
    parser.add_argument("--trace", type=existing_file, metavar="FILE", help=trace.FORMAT)
    parser.add_argument("--only", choices=PARTS, action="append", help="run only this part; may be repeated")
    options = parser.parse_args()
    parts = {
        "topsis": topsis.run(options.topsis_cases),
        "cores": cores.run(options.cpu_cases),
        "hbal": balance.run(),
        "trace": trace.run(options.trace),
        "scale": scale.run(),
        "groups": groups.run(),
        "unplaceable": unplaceable.run(),
    }
    missed = 0
    for name in options.only or PARTS:
        print(f"{name}:", flush=True)
        for finding in parts[name]:
            print(f"  {finding}", flush=True)
            missed += finding.met is False
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
