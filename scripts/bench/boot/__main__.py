"""Boots Debian in QEMU, with systemd and cgroup v2, and checks this tree's wheel in it. Exits 1 on a miss."""

from bench.boot.cuts import cut_after_a_job, cut_after_a_move, cut_copying, cut_handoff, cut_starting
from bench.boot.memory import memory_moves, memory_reboots
from bench.boot.roles import roles
from bench.boot.running import limits, reboot, units
from bench.findings import run_parts

cuts = [cut_copying, cut_handoff, cut_starting, cut_after_a_move, cut_after_a_job]
run_parts(__doc__, [units, limits, reboot, memory_moves, memory_reboots, *cuts, roles])
