"""Measures standby copies and big files beside rsync. Exits 1 if a target is missed.

Needs root, PostgreSQL, mkfs.xfs and mkfs.btrfs, and 15 GiB free in TMPDIR.
"""

from bench.findings import run_parts
from bench.standbys.big_files import big_files, move, renamed
from bench.standbys.costs import sent, throughput
from bench.standbys.losses import losses

run_parts(__doc__, [losses, throughput, sent, big_files, renamed, move])
