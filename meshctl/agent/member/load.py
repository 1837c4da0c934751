"""Measuring how loaded the machine is, and telling the mesh when that changes."""

import trio
from msgspec.structs import replace

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.space import Space
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View
from meshctl.agent.owner.owner import Owner
from meshctl.agent.retry import Retry
from meshctl.base.bell import Bell
from meshctl.model.edit import Edit
from meshctl.model.members import Load, Member, Use
from meshctl.model.process import Usage
from meshctl.sched.members.load_reports import LoadReporter
from meshctl.sched.members.pressure import unthrottled

FIRST_SAMPLE_S = 0.1
# The kernel counts CPU time in hundredths of a second, so shorter intervals are mostly noise.
MIN_SAMPLE_S = 0.25
MAX_SAMPLE_S = 5.0


class LoadWatch:
    def __init__(
        self, view: View, machine: Machine, member: Member, copies: Copies, space: Space, owner: Owner
    ) -> None:
        self._view, self._copies, self._space, self._owner = view, copies, space, owner
        self._keeper, self._sensors, self._clock = machine.keeper, machine.sensors, machine.clock
        self._reporter = LoadReporter(member.name, member.cpu, member.mem)
        self._cores = member.cpu
        self._usage: dict[str, Usage] = {}
        self._usage_at = self._clock.boottime()
        self._due: Load | None = None
        self._measured, self._wanted = Bell(), trio.Event()

    async def watch(self) -> None:
        """For as long as the agent runs. The member's own latch rests on it, so it never waits for the store."""
        retry, pause_s = Retry("measure the load"), FIRST_SAMPLE_S
        while True:
            self._wanted = trio.Event()
            async with retry:
                if await self._measure():
                    pause_s = min(max(self._view.doc.policy.tick, MIN_SAMPLE_S), MAX_SAMPLE_S)
            with trio.move_on_after(pause_s):
                await self._wanted.wait()
                await trio.sleep(FIRST_SAMPLE_S)

    async def report(self) -> None:
        """For the length of one session."""
        retry = Retry("report the load")
        self._reporter.resend()
        self._due = None
        self._wanted.set()
        while True:
            while (load := self._due) is None:
                await self._measured.next_ring.wait()
            self._due, now = None, self._clock.boottime()
            self._reporter.resend()  # a write that fails may still commit
            async with retry:
                await self._view.mesh.commit(Edit(self._view.doc).overwrite(load))
                self._reporter.sent(load, now)

    async def _measure(self) -> bool:
        # A keeper with nothing to keep uses nothing more, unless it is woken to be asked.
        unused = not (self._keeper.processes or self._view.doc.publishers) and self._usage.keys() == {""}
        usage, now = self._usage if unused else await self._keeper.usage(), self._clock.boottime()
        sample = self._sensors.sample(sum(u.cpu_s for u in usage.values()), sum(u.mem for u in usage.values()))
        use = {id: self._use(id, usage.get(id), now) for id in self._view.in_use}
        pressure = unthrottled(sample.psi_cpu, self._usage, usage, now - self._usage_at) if sample else None
        self._usage, self._usage_at = usage, now
        if sample is None:
            return False
        if (fault := await self._copies.find_fault()) is None:
            await self._copies.remove_stale_marks()
        free_disk = 0 if fault else sample.free_disk + self._space.reclaimable
        sample = replace(sample, psi_cpu=pressure, free_disk=free_disk, disk_fault=fault)
        self._owner.sense(sample, self._cores, now)
        self._due = self._reporter.measure(sample, use, self._view.doc.policy, now)
        if self._due:
            self._measured.ring()
        return True

    def _use(self, id: str, usage: Usage | None, now: float) -> Use:
        before = self._usage.get(id)
        cpu = max(usage.cpu_s - before.cpu_s, 0) / (now - self._usage_at) if usage and before else 0.0
        return Use(cpu, usage.mem if usage else 0, self._space.of_state(id))
