"""Runs one part of whichever version's benchmarks are on the path, and prints each finding as a line of JSON."""

import importlib
import json
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path


def main() -> None:
    function, constants, most, paths = json.loads(sys.argv[1])
    module_name, name = function.split(":")
    module = importlib.import_module(f"bench.{module_name}")
    for constant, value in constants.items():
        if not hasattr(module, constant):
            sys.exit(f"{module.__name__} has no {constant}")
        setattr(module, constant, value)
    with closing(getattr(module, name)(*map(Path, paths))) as findings:
        for finding in islice(findings, most):
            print(json.dumps([finding.text, finding.met if finding.met is None else bool(finding.met)]), flush=True)


if __name__ == "__main__":
    main()
