"""Listing, freezing, killing and measuring one process tree, at each level of containment."""

import contextlib
import os
import signal

from meshctl.runtime.keeper import cgroups, linux, procs
from meshctl.runtime.keeper.cgroups import UNIFIED, Paths


class Enclosure:
    """Without cgroups: the tree is whatever descends from its warden."""

    freezer: str | None = None  # the cgroup that freezes it

    def __init__(self, warden: int) -> None:
        self._warden = warden
        self._descendants = procs.Descendants(warden)

    def fork(self) -> int:
        return os.fork()

    def enter(self) -> None:
        """Called in the child of `fork`, before it executes the command."""

    def admit(self, pid: int) -> None:
        """Takes in a descendant of the warden that `fork` did not make."""

    def pids(self) -> list[int]:
        return self._descendants.scan()

    def recent_pids(self) -> list[int]:
        """Cheaper than `pids`, and may list some that have ended."""
        return self._descendants.recent()

    def send_signal(self, number: int) -> None:
        """Once to each process. The tree stands still meanwhile, so that none is born in time to miss it."""
        self.freeze()
        self._reach_all(number)
        self.thaw()

    def freeze(self) -> None:
        self._reach_all(signal.SIGSTOP)

    def thaw(self) -> None:
        procs.send_signal(reversed(self.pids()), signal.SIGCONT)

    def is_still(self) -> bool:
        """Whether a freeze has taken hold: a thread finishes its system call first."""
        return all(map(procs.is_stopped, self.pids()))

    def kill(self) -> None:
        self._reach_all(signal.SIGKILL)

    def cpu_s(self) -> float:
        # Parents are read first, so a child that is reaped meanwhile is missed this once, not counted twice.
        living = procs.stats([self._warden, *self._descendants.recent()])
        return sum(found.reaped_cpu_s + found.own_cpu_s * (found.pid != self._warden) for found in living)

    def mem(self) -> int:
        return sum(found.rss for found in procs.stats(self._descendants.recent()))

    def _reach_all(self, number: int) -> None:
        """Repeats until no new process turns up, so those that it reaches must be unable to fork."""
        reached: set[int] = set()
        while new := [pid for pid in self.pids() if pid not in reached]:
            procs.send_signal(new, number)
            reached.update(new)


class _Cgroup(Enclosure):
    def __init__(self, warden: int, paths: Paths) -> None:
        super().__init__(warden)
        self._paths = paths
        self.freezer = self._home = paths.get(UNIFIED) or paths["freezer"]

    def enter(self) -> None:
        # Through `tasks` a lone thread moves itself without the machine-wide lock that `cgroup.procs` takes.
        for kind, path in self._paths.items():
            if kind != UNIFIED:
                cgroups.write(f"{path}/tasks", "0")

    def admit(self, pid: int) -> None:
        for path in self._paths.values():
            cgroups.write(f"{path}/cgroup.procs", str(pid))

    def pids(self) -> list[int]:
        folders = cgroups.with_subgroups(self._home)
        listed = [int(pid) for folder in folders for pid in procs.read(f"{folder}/cgroup.procs").split()]
        return [pid for pid in listed if pid]  # 0 stands for a process in another pid namespace

    def recent_pids(self) -> list[int]:
        return self.pids()

    def mem(self) -> int:
        counters = cgroups.counters(f"{self._paths.get('memory', self._home)}/memory.stat")
        if not counters:
            return sum(found.rss for found in procs.stats(self.pids()))
        in_use = (b"total_rss", b"total_mapped_file") if "memory" in self._paths else (b"anon", b"file_mapped")
        return sum(counters.get(name, 0) for name in in_use)

    def _set(self, file: str, value: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            cgroups.write(f"{self._home}/{file}", value)


class _CgroupV2(_Cgroup):
    _born_inside = True

    def fork(self) -> int:
        try:
            return linux.fork_into_cgroup(self._home)
        except OSError:  # before Linux 5.7, or under a seccomp filter
            self._born_inside = False
            return os.fork()

    def enter(self) -> None:
        if not self._born_inside:
            cgroups.write(f"{self._home}/cgroup.procs", "0")
        super().enter()

    def freeze(self) -> None:
        self._set("cgroup.freeze", "1")

    def thaw(self) -> None:
        self._set("cgroup.freeze", "0")

    def is_still(self) -> bool:
        return cgroups.counters(f"{self._home}/cgroup.events").get(b"frozen", 1) == 1

    def kill(self) -> None:
        self._set("cgroup.kill", "1")  # from Linux 5.14
        super().kill()

    def cpu_s(self) -> float:
        return cgroups.counters(f"{self._home}/cpu.stat").get(b"usage_usec", 0) / 1e6


class _CgroupV1(_Cgroup):
    def freeze(self) -> None:
        self._set("freezer.state", "FROZEN")

    def thaw(self) -> None:
        self._set("freezer.state", "THAWED")

    def is_still(self) -> bool:
        return procs.read(f"{self._home}/freezer.state").strip() in (b"FROZEN", b"")

    def kill(self) -> None:
        super().kill()
        self.thaw()  # here even SIGKILL waits for a thaw

    def cpu_s(self) -> float:
        return int(procs.read(f"{self._paths['cpuacct']}/cpuacct.usage") or 0) / 1e9


def enclose(warden: int, paths: Paths) -> Enclosure:
    if not paths:
        return Enclosure(warden)
    return _CgroupV2(warden, paths) if UNIFIED in paths else _CgroupV1(warden, paths)
