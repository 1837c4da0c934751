"""Measures moves of state beside rsync, over TLS and with syncing on. Exits 1 if a target is missed.

Needs 25 GiB free in TMPDIR. PEER_GAP may name another tool's benchmark to run beside the gaps: a command that takes
the state's size in MiB as its last argument, and prints a JSON object with "gap_ms".
"""

from bench.findings import run_parts
from bench.state.bulk import bulk, files, memory
from bench.state.containers import containers
from bench.state.gaps import gaps
from bench.state.programs import programs

run_parts(__doc__, [gaps, bulk, memory, files, programs, containers])
