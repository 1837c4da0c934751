"""The demo's proof: a record of every step, kept where the mesh cannot touch it."""

from collections.abc import Sequence
from itertools import groupby

from meshctl.model.errors import MeshError


def check_ledger(text: str, route: Sequence[str]) -> int:
    """Returns the number of steps. `route` lists the members that should have written them, in order."""
    steps = [line.split() for line in text.splitlines()]
    for expected, (count, member, _) in enumerate(steps, start=1):
        if int(count) != expected:
            raise MeshError(f"the ledger is wrong: {member} wrote {count} where {expected} was due")
    writers = [member for member, _ in groupby(step[1] for step in steps)]
    if writers != list(route):
        raise MeshError(f"the ledger is wrong: it was written on {writers}, and the counter ran on {list(route)}")
    return len(steps)
