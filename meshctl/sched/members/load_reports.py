"""A member's load record: smoothed where it is measured, so that a takeover loses nothing, and sent only on change."""

import math
from collections.abc import Mapping

from meshctl.model.members import DISK_GRAIN, LOAD_HEARTBEAT_S, Load, Use
from meshctl.model.policy import Policy
from meshctl.model.sample import Sample
from meshctl.sched.members.owner_busy import heat, is_cool

# A change is worth a write when it is this share of the member's capacity, or of the figure itself.
_OF_CAPACITY = 0.01
_OF_ITSELF = 0.05


class LoadReporter:
    def __init__(self, name: str, cpu: float, mem: int) -> None:
        self._name, self._cpu, self._mem = name, cpu, mem
        self._foreign = _Average()
        self._instances: dict[str, _Average] = {}
        self._sent: Load | None = None
        self._sent_at = -math.inf

    def measure(self, sample: Sample, use: Mapping[str, Use], policy: Policy, now: float) -> Load | None:
        """Returns a record when one is due; `sent` is called once it is written."""
        self._foreign.add(sample.foreign_cpu, sample.foreign_mem, policy.smoothing, now)
        self._instances = {id: self._instances.get(id) or _Average() for id in use}
        smooth = {}
        for id, each in use.items():
            average = self._instances[id]
            average.add(each.cpu, each.mem, policy.smoothing, now)
            # A program's first moments say little: until then the leader counts its last known use.
            if now - average.began >= policy.smoothing / 2:
                smooth[id] = Use(round(average.cpu, 3), round(average.mem), each.disk)
        raw = (round(sample.foreign_cpu, 3), sample.psi_cpu, sample.gpu_share, sample.person)
        foreign = (round(self._foreign.cpu, 3), round(self._foreign.mem))
        load = Load(self._name, *raw, *foreign, sample.free_disk, smooth, sample.disk_fault)
        if self._sent is None or now - self._sent_at >= LOAD_HEARTBEAT_S or self._differs(self._sent, load, policy):
            return load
        return None

    def sent(self, load: Load, now: float) -> None:
        self._sent, self._sent_at = load, now

    def resend(self) -> None:
        self._sent = None

    def _differs(self, old: Load, new: Load, policy: Policy) -> bool:
        cpu, mem = self._cpu * _OF_CAPACITY, self._mem * _OF_CAPACITY
        return (
            self._signals(old, policy) != self._signals(new, policy)
            or _apart(old.smooth_cpu, new.smooth_cpu, 2 * cpu)
            or _apart(old.smooth_mem, new.smooth_mem, mem)
            or _apart(old.free_disk or 0, new.free_disk or 0, 64 << 20)
            or old.disk_fault != new.disk_fault
            or old.use.keys() != new.use.keys()
            or any(
                _apart(was.cpu, now.cpu, cpu) or _apart(was.mem, now.mem, mem) or _apart(was.disk, now.disk, DISK_GRAIN)
                for id, now in new.use.items()
                if (was := old.use[id]) != now
            )
        )

    def _signals(self, load: Load, policy: Policy) -> tuple[bool, ...]:
        """All that the owner latch reads from a load."""
        cool = (is_cool(load, self._cpu, policy, by_pressure) for by_pressure in (False, True))
        return (heat(load, self._cpu, policy).reason is not None, *cool)


def _apart(old: float, new: float, least: float) -> bool:
    return abs(new - old) > max(least, _OF_ITSELF * min(old, new))


class _Average:
    def __init__(self) -> None:
        self.cpu = self.mem = 0.0
        self.began = self._at = -math.inf

    def add(self, cpu: float, mem: int, time_constant: float, now: float) -> None:
        if self.began == -math.inf:
            self.began = now
        weight = 1 - math.exp((self._at - now) / time_constant) if time_constant else 1.0
        self.cpu += weight * (cpu - self.cpu)
        self.mem += weight * (mem - self.mem)
        self._at = now
