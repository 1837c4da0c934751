"""What the benchmarks report, and the command line of one that is made of parts."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Finding(NamedTuple):
    text: str
    met: bool | None = None  # None: it has no target

    def __str__(self) -> str:
        label = "" if self.met is None else "met" if self.met else "MISSED"
        return f"{label:<7}{self.text}"


def at_most(what: str, figure: float, target: float, unit: str = "x") -> Finding:
    return Finding(f"{what}: {figure:.3g}{unit} (target: at most {target:g}{unit})", figure <= target)


def at_least(what: str, figure: float, target: float, unit: str = "x") -> Finding:
    return Finding(f"{what}: {figure:.3g}{unit} (target: at least {target:g}{unit})", figure >= target)


def run_parts(description: str, parts: Sequence[Callable[[], Iterable[Finding]]]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(by_name)} (default: all)")
    names = parser.parse_args().parts or list(by_name)
    if unknown := set(names) - by_name.keys():
        parser.error(f"no part {min(unknown)!r}")
    missed = False
    for name in names:
        print(f"== {name}", flush=True)
        for finding in by_name[name]():
            print(finding, flush=True)
            missed |= finding.met is False
    sys.exit(missed)
