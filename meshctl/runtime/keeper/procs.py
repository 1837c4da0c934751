"""Reading processes from /proc."""

import contextlib
import os
from collections.abc import Iterable

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
ON_A_CPU = b"running"
_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
# clone, vfork and clone3, where they do not have the numbers that newer architectures share.
_FORKS = {"x86_64": (b"56", b"58", b"435"), "ppc64le": (b"120", b"189", b"435"), "s390x": (b"120", b"190", b"435")}


def read(path: str) -> bytes:
    """A kernel file's content; empty if the process or cgroup has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


class Stat:
    def __init__(self, pid: int, fields: list[bytes]) -> None:
        self.pid = pid
        self.alive = fields[0] not in b"ZX" or int(fields[17]) > 1  # threads can outlive their leader
        self.parent = int(fields[1])
        self.session = int(fields[3])
        self.own_cpu_s = (int(fields[11]) + int(fields[12])) / _TICKS_PER_S
        self.reaped_cpu_s = (int(fields[13]) + int(fields[14])) / _TICKS_PER_S
        self.started = int(fields[19])
        self.rss = int(fields[21]) * _PAGE_SIZE


def stat(pid: int) -> Stat | None:
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return Stat(pid, fields) if fields else None


def stats(pids: Iterable[int]) -> list[Stat]:
    return [found for found in map(stat, pids) if found]


def threads(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def is_stopped(pid: int) -> bool:
    """Whether none of its threads can run."""
    return all(read(f"/proc/{pid}/task/{thread}/stat").rpartition(b") ")[2][:1] in b"TtZX" for thread in threads(pid))


def system_calls(pids: Iterable[int]) -> set[bytes]:
    """The numbers of those that their threads are in, and ON_A_CPU if one has yet to fall asleep."""
    files = (read(f"/proc/{pid}/task/{thread}/syscall") for pid in pids for thread in threads(pid))
    return {word for file in files for word in file.split()[:1]}


def has_a_fork(calls: set[bytes]) -> bool:
    return not calls.isdisjoint(_FORKS.get(os.uname().machine, (b"220", b"435")))


def pid_depth(pid: int) -> int:
    """In how many PID namespaces it has a number; 0 if it is gone."""
    return len(read(f"/proc/{pid}/status").partition(b"\nNSpid:")[2].partition(b"\n")[0].split())


def private_share(pid: int) -> int:
    """Bytes that no file backs, with each shared page divided among its users."""
    rows = map(bytes.split, read(f"/proc/{pid}/smaps_rollup").splitlines())
    sizes = {row[0]: int(row[1]) << 10 for row in rows if row[0].startswith(b"Pss")}
    return sizes.get(b"Pss:", 0) - sizes.get(b"Pss_File:", 0)


def has_autogroups() -> bool:
    return read("/proc/sys/kernel/sched_autogroup_enabled").strip() == b"1"


def all_pids() -> dict[int, int]:
    """Every pid, with an inode number that changes if the pid is used again."""
    with os.scandir("/proc") as entries:
        return {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


class Descendants:
    """The processes beneath a subreaper. None can leave or join but by birth, so each pid is looked up once."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._inodes: dict[int, int] = {}
        self._inside: dict[int, bool] = {}
        self._newest_pid: list[bytes] | None = None

    def scan(self) -> list[int]:
        """Parents come before their children."""
        inodes = all_pids()
        self._inside = {
            pid: inside for pid, inside in self._inside.items() if inodes.get(pid) == self._inodes.get(pid, 0)
        }
        self._inodes = inodes
        for pid in inodes.keys() - self._inside.keys():
            self._classify(pid)
        return self._known()

    def recent(self) -> list[int]:
        """As `scan`, but with no listing of /proc unless the machine has forked since the last call."""
        before, self._newest_pid = self._newest_pid, read("/proc/loadavg").split()[-1:]
        return self._known() if before == self._newest_pid else self.scan()

    def _known(self) -> list[int]:
        return [pid for pid, inside in self._inside.items() if inside]

    def _classify(self, pid: int) -> None:
        for _ in range(2):  # if a forebear ends under our eyes, the second walk finds the new parent
            line = []
            at = pid
            while at not in (0, self._root) and at not in self._inside and (found := stat(at)):
                line.append(at)
                at = found.parent
            if at in (0, self._root) or at in self._inside:
                self._inside |= dict.fromkeys(reversed(line), at == self._root or self._inside.get(at, False))
                return
