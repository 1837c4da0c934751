"""Measures what an owner feels of the guests, and how soon they leave. Exits 1 if a target is missed.

It needs two cores with nothing else to do, and root for the figures with cgroups.
"""

from bench.findings import run_parts
from bench.owner.sensing import cost, latch, leave
from bench.owner.sharing import share

run_parts(__doc__, [share, latch, leave, cost])
