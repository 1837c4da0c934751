"""A simulated machine: what runs on it, and the load that it reports."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.members import LOAD_HEARTBEAT_S, Load, Member, Use
from meshctl.model.policy import Policy
from meshctl.model.sample import Sample
from meshctl.sched.members.load_reports import LoadReporter
from meshctl.sim.script import Circumstances

# After this many time constants an average has caught up, and measuring again would change nothing.
_SETTLES_IN = 10


class Level(NamedTuple):
    """A member's real CPU use from `at_s` on, in cores."""

    at_s: float
    foreign: float
    programs: float
    up: bool


class Machine:
    def __init__(self, member: Member) -> None:
        self.member = member
        self.circumstances = Circumstances()
        self.levels: list[Level] = []
        self._use: dict[str, Use] = {}
        self._changed = True
        self._reporter = LoadReporter(member.name, member.cpu, member.mem)
        self._inputs: tuple[Sample, dict[str, Use], Policy] | None = None
        self._changed_at = self._sent_at = self._asked_at = self._measured_at = -math.inf

    def change(self, changes: dict[str, object], now: float) -> None:
        self.circumstances = replace(self.circumstances, **changes)
        if not self.circumstances.up:
            self._use, self._inputs = {}, None
            self._reporter = LoadReporter(self.member.name, self.member.cpu, self.member.mem)
        self._note_level(now)

    def set_use(self, id: str, use: Use | None, now: float) -> None:
        """None: the instance is no longer here."""
        if self._use.get(id) == use:
            return
        if use is None:
            del self._use[id]
        else:
            self._use[id] = use
        self._note_level(now)

    def warm_up(self, policy: Policy) -> None:
        """What is there at time 0 has been there for a while."""
        if self.circumstances.up:
            self._reporter.measure(self._sample(), self._use, policy, -policy.smoothing)

    def measure(self, policy: Policy, now: float) -> Load | None:
        """A record when one is due."""
        if not self.circumstances.up or self.circumstances.silent:
            return None
        if self._changed or self._inputs is None or policy is not self._inputs[2]:
            if self._inputs and self._measured_at < self._asked_at:
                self._reporter.measure(*self._inputs, self._asked_at)  # or the change would seem older than it is
            self._inputs, self._changed, self._changed_at = (self._sample(), dict(self._use), policy), False, now
        self._asked_at = now
        if now - self._changed_at > _SETTLES_IN * policy.smoothing and now - self._sent_at < LOAD_HEARTBEAT_S:
            return None
        self._measured_at = now
        if load := self._reporter.measure(*self._inputs, now):
            self._reporter.sent(load, now)
            self._sent_at = now
        return load

    def overload_s(self, end: float) -> float:
        ends = [*(level.at_s for level in self.levels[1:]), end]
        spans = zip(self.levels, ends, strict=False)
        return sum(until - at for (at, *cores, _), until in spans if round(sum(cores), 9) > self.member.cpu)

    def _sample(self) -> Sample:
        now = self.circumstances
        return Sample(now.foreign_cpu, now.foreign_mem, now.psi_cpu, now.free_disk, now.gpu_share, now.person)

    def _note_level(self, now: float) -> None:
        self._changed = True
        if self.levels and self.levels[-1].at_s == now:
            self.levels.pop()
        up = self.circumstances.up
        programs = math.fsum(use.cpu for use in self._use.values())
        self.levels.append(Level(now, self.circumstances.foreign_cpu if up else 0.0, programs, up))
