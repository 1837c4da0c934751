"""Other tenants' load: the machine's total less the mesh's own, so that short-lived processes count too."""

import os
import re
import time
from collections.abc import Container, Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from meshctl.model.sample import Sample
from meshctl.probe.machine import usable_cpus

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_ZFS_CACHE = Path("/proc/spl/kstat/zfs/arcstats")


class _Counters(NamedTuple):
    at_s: float
    busy_s: float
    mesh_s: float
    own_s: float
    stalled_s: float | None


class LoadSensor:
    def __init__(self, data_dir: Path, cpus: tuple[int, ...] | None, mem: int | None) -> None:
        self._data_dir = data_dir
        self._cpus = frozenset(cpus or usable_cpus())
        self._allowance = mem
        self._process = psutil.Process()
        self._last: _Counters | None = None

    def sample(self, mesh_cpu_s: float, mesh_mem: int) -> Sample | None:
        """The load since the last call, given the use of the mesh's process trees other than this process.

        None when there is nothing to compare with: on the first call, and when `mesh_cpu_s` has started afresh.
        """
        before, now = self._last, self._read_counters(mesh_cpu_s)
        self._last = now
        if before is None or now.mesh_s < before.mesh_s:
            return None
        interval_s = now.at_s - before.at_s
        foreign_s = (now.busy_s - before.busy_s) - (now.mesh_s - before.mesh_s) - (now.own_s - before.own_s)
        memory = psutil.virtual_memory()
        available = memory.available + _spare_zfs_cache(memory.total - memory.available)
        within_reach = available + mesh_mem + self._process.memory_info().rss
        return Sample(
            foreign_cpu=_clamp(foreign_s / interval_s, len(self._cpus)),
            foreign_mem=max(0, (self._allowance or memory.total) - within_reach),
            psi_cpu=_pressure(before, now),
            free_disk=self._free_disk(),
        )

    def _read_counters(self, mesh_cpu_s: float) -> _Counters:
        with open("/proc/stat", "rb") as lines:
            busy_s = busy_seconds(lines, self._cpus)
        return _Counters(time.monotonic(), busy_s, mesh_cpu_s, time.process_time(), _stalled_seconds())

    def _free_disk(self) -> int:
        try:
            return psutil.disk_usage(str(self._data_dir)).free
        except OSError:
            return 0  # nothing can be stored in a directory that is gone


def busy_seconds(stat_lines: Iterable[bytes], cpus: Container[int]) -> float:
    """The time that `cpus` have worked, from /proc/stat. Idle, iowait and steal are not work; guests are in user.

    psutil drops the cores' numbers, so its list is shifted once a core is offline.
    """
    ticks = 0
    for line in stat_lines:
        if not line.startswith(b"cpu"):
            break
        name, user, nice, system, _idle, _iowait, irq, softirq, *_ = line.split()
        if name != b"cpu" and int(name[3:]) in cpus:
            ticks += int(user) + int(nice) + int(system) + int(irq) + int(softirq)
    return ticks / _TICKS_PER_S


def _spare_zfs_cache(used: int) -> int:
    """It counts as `used`, but shrinks on demand. If it is larger than that, we see a container's host's."""
    try:
        rows = dict(re.findall(r"^(size|c_min) +\d+ +(\d+)$", _ZFS_CACHE.read_text(), re.MULTILINE))
        size, least = int(rows["size"]), int(rows["c_min"])
    except (OSError, KeyError):
        return 0
    return max(size - least, 0) if size <= used else 0


def _stalled_seconds() -> float | None:
    try:
        with open("/proc/pressure/cpu", "rb") as lines:
            return int(lines.readline().rpartition(b"total=")[2]) / 1e6
    except (OSError, ValueError):
        return None


def _pressure(before: _Counters, now: _Counters) -> float | None:
    if before.stalled_s is None or now.stalled_s is None:
        return None
    return _clamp((now.stalled_s - before.stalled_s) / (now.at_s - before.at_s), 1)


def _clamp(value: float, most: float) -> float:
    return min(max(0.0, value), float(most))
