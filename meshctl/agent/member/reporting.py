"""Telling the mesh what runs here, and how loaded the machine is. Both are sent on change."""

import trio
from msgspec.structs import replace

from meshctl.agent.disk.space import Sizes
from meshctl.agent.local import Local
from meshctl.agent.retry import Retry
from meshctl.base.bell import Bell
from meshctl.base.clock import boottime
from meshctl.model.edit import Edit
from meshctl.model.members import Load, Member, Report, Use
from meshctl.model.process import Usage
from meshctl.probe.load import LoadSensor
from meshctl.probe.person import Presence
from meshctl.sched.members.load_reports import LoadReporter
from meshctl.sched.worker.reports import report_edit, report_of

FIRST_SAMPLE_S = 0.1
# The kernel counts CPU time in hundredths of a second, so shorter intervals are mostly noise.
MIN_SAMPLE_S = 0.25
MAX_SAMPLE_S = 5.0
MIN_REPORT_GAP_S = 0.02


async def report_holdings(local: Local, sent: Report, revision: int) -> None:
    """The session began with `sent`, at `revision`. Each write is conditional on the last, so none can land late."""
    retry, settled = Retry("report what runs here"), True
    while True:
        change = local.bell.next_ring
        report = report_of(local.holdings, local.problems)
        if settled and report == sent:
            await change.wait()
            continue
        async with retry.logged():
            settled = False  # a write that fails may still commit
            edit = report_edit(local.doc, sent, report)
            edit.expects[report.key] = revision
            if committed := await local.mesh.commit(edit):
                sent, revision, settled = report, committed, True
            else:
                revision = (await local.mesh.read_keys([report.key])).revision_of(report.key)
        await trio.sleep(MIN_REPORT_GAP_S)


class LoadWatch:
    def __init__(self, local: Local, member: Member, sizes: Sizes) -> None:
        settings = local.settings
        self._local, self._sizes = local, sizes
        self._sensor = LoadSensor(settings.data_dir, settings.cpus, settings.mem)
        self._reporter = LoadReporter(member.name, member.cpu, member.mem)
        self._last: tuple[float, dict[str, Usage]] = (boottime(), {})
        self._cores = member.cpu
        self._presence = Presence(owned=settings.owned, probe=settings.owner_probe)
        self._due: Load | None = None
        self._measured, self._wanted = Bell(), trio.Event()

    async def watch(self) -> None:
        """For as long as the agent runs. The member's own latch rests on it, so it never waits for the store."""
        retry, pause_s = Retry("measure the load"), FIRST_SAMPLE_S
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._presence.watch)
            while True:
                self._wanted = trio.Event()
                async with retry.logged():
                    if await self._measure():
                        pause_s = min(max(self._local.doc.policy.tick, MIN_SAMPLE_S), MAX_SAMPLE_S)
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
            self._due, now = None, boottime()
            self._reporter.resend()  # a write that fails may still commit
            async with retry.logged():
                await self._local.mesh.commit(Edit(self._local.doc).overwrite(load))
                self._reporter.sent(load, now)

    async def _measure(self) -> bool:
        local = self._local
        # A keeper with nothing to keep uses nothing more, unless it is woken to be asked.
        unused = not local.keeper.processes and self._last[1].keys() == {""}
        usage, now = self._last[1] if unused else await local.keeper.usage(), boottime()
        sample = self._sensor.sample(sum(u.cpu_s for u in usage.values()), sum(u.mem for u in usage.values()))
        use = {id: self._use(id, usage.get(id), now) for id in local.doc.held_by(local.name)}
        self._last = now, usage
        if sample is None:
            return False
        sample = replace(sample, free_disk=sample.free_disk + self._sizes.reclaimable, person=self._presence.person)
        sample = replace(sample, gpu_share=local.hardware.gpu_share)
        local.owner.sense(sample, self._cores, now)
        self._due = self._reporter.measure(sample, use, local.doc.policy, now)
        if self._due:
            self._measured.ring()
        return True

    def _use(self, id: str, usage: Usage | None, now: float) -> Use:
        then, before = self._last[0], self._last[1].get(id)
        cpu = max(usage.cpu_s - before.cpu_s, 0) / (now - then) if usage and before else 0.0
        return Use(cpu, usage.mem if usage else 0, self._sizes.of_state(id))
