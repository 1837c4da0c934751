"""What the benchmarks report, and the command line of one that is made of parts."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tests.support.interrupts import run_until_interrupted


class Finding(NamedTuple):
    text: str
    met: bool | None = None  # None: it has no target

    def __str__(self) -> str:
        label = "" if self.met is None else "met" if self.met else "MISSED"
        return f"{label:<7}{self.text}"


Part = Callable[[], Iterable[Finding]]


def at_most(what: str, figure: float, target: float, unit: str = "x") -> Finding:
    return Finding(f"{what}: {figure:.3g}{unit} (target: at most {target:g}{unit})", figure <= target)


def at_least(what: str, figure: float, target: float, unit: str = "x") -> Finding:
    return Finding(f"{what}: {figure:.3g}{unit} (target: at least {target:g}{unit})", figure >= target)


def run_parts(description: str, parts: Sequence[Part]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(by_name)} (default: all)")
    names = parser.parse_args().parts or list(by_name)
    if unknown := set(names) - by_name.keys():
        parser.error(f"no part {min(unknown)!r}")
    run_until_interrupted(lambda: _report(by_name[name] for name in names))


def _report(parts: Iterable[Part]) -> int:
    missed = False
    for part in parts:
        print(f"== {part.__name__}", flush=True)
        for finding in part():
            print(finding, flush=True)
            missed |= finding.met is False
    return int(missed)
