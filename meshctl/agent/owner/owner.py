"""What a member knows of its owner: its own latch, and the claim. Both are kept on its disk, not in the store."""

import logging
import secrets
from functools import partial

import msgspec
import trio
from msgspec.structs import replace

from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.model.frozen import Frozen
from meshctl.model.members import Load, Marks
from meshctl.model.policy import Policy
from meshctl.model.sample import Sample
from meshctl.sched.members.owner_busy import FREE, Latch, Sensed
from meshctl.sched.worker.owner_claim import LocalClaim, following, storing, to_store

OWNER_FILE = "owner.json"
# Any local user can change the claim, and must not be able to flood the store by it.
WRITE_GAP_S = 0.5
# What is left of a claim can be so little that adding it to trio's clock changes nothing.
SHORTEST_WAIT_S = 0.001

log = logging.getLogger(__name__)


class _Memory(Frozen, frozen=True):
    claim: LocalClaim = LocalClaim()  # on CLOCK_BOOTTIME
    sensed: Sensed = FREE
    policy: Policy | None = None  # as last read from the store


class _Saved(Frozen, frozen=True):
    memory: _Memory
    boot: str
    booted_at: float  # wall time, which alone spans a reboot


class Owner:
    def __init__(self, view: View, machine: Machine, data_dir: str) -> None:
        self._name, self._path, self._view, self._bell = view.member, f"{data_dir}/{OWNER_FILE}", view, view.bell
        self._disk, self._clock = machine.disk, machine.clock
        self._memory = self._on_disk = self._load()
        self._latch = Latch()
        self._saving = trio.Lock()
        self._in_doubt = False  # whether a write of the claim may have landed that the view has yet to show

    @property
    def sensed(self) -> str | None:
        return self._memory.sensed.reason

    @property
    def claimed(self) -> bool:
        return self._memory.claim.holds(self._clock.boottime())

    def sense(self, sample: Sample, cores: float, now: float) -> None:
        if policy := self._view.doc.policy if self._view.revision else self._memory.policy:
            load = Load(self._name, sample.foreign_cpu, sample.psi_cpu, sample.gpu_share, sample.person)
            sensed = self._latch.step(self._memory.sensed, load, cores, policy, now)
            if sensed != self._memory.sensed:
                log.info("%s is %s", self._name, f"busy: {sensed.reason}" if sensed.reason else "no longer sensed busy")
            self._remember(sensed=sensed, policy=policy)

    async def take(self, for_s: float | None, by: str) -> bool:
        """Takes effect at once. Returns whether it will outlast this agent."""
        id = secrets.token_hex(8)
        until = None if for_s is None else self._clock.boottime() + for_s
        self._remember(claim=LocalClaim(id, until, unsent=True, word=id, by=by))
        return await self._save()

    async def hand_back(self, by: str) -> bool:
        self._remember(claim=LocalClaim(unsent=True, word=secrets.token_hex(8), by=by))
        return await self._save()

    async def keep(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow_claim)
            nursery.start_soon(self._send_claim)
            while True:
                await self._bell.until(lambda: self._memory != self._on_disk)
                await trio.sleep(0 if await self._save() else 60)

    def _remember(self, **changes: object) -> None:
        if (memory := replace(self._memory, **changes)) != self._memory:
            self._memory = memory
            self._bell.ring()

    def _follow(self) -> None:
        if self._view.revision and not self._in_doubt:
            self._remember(
                claim=following(self._memory.claim, self._view.doc.marks.get(self._name), self._clock.boottime())
            )

    async def _follow_claim(self) -> None:
        while True:
            self._follow()
            if (until := self._memory.claim.until) is None or not self.claimed:
                await self._bell.next_ring.wait()
                continue
            with trio.move_on_after(max(until - self._clock.boottime(), SHORTEST_WAIT_S)) as expiry:
                await self._bell.next_ring.wait()
            if expiry.cancelled_caught:
                self._bell.ring()

    def _marks_to_write(self) -> Marks | None:
        self._follow()
        doc = self._view.doc
        if self._name not in doc.members or Marks.key_of(self._name) in doc.unreadable:
            return None
        marks = to_store(self._memory.claim, doc.marks_of(self._name), self._clock.boottime())
        return marks if self._in_doubt or marks != doc.marks_of(self._name) else None

    async def _send_claim(self) -> None:
        retry = Retry("tell the mesh of the owner's claim")
        while True:
            change = self._bell.next_ring
            if (marks := self._marks_to_write()) is None:
                await change.wait()
                continue
            async with retry:
                await self._write(marks)
            await trio.sleep(WRITE_GAP_S)

    async def _write(self, marks: Marks) -> None:
        """Until it is settled the store is not followed: a claim that lands late would pass for a new one."""
        doc = self._view.doc
        seen, self._in_doubt = doc.revision_of(marks.key), self._memory.claim.unsent
        await self._view.mesh.commit(storing(doc, self._memory.claim, marks))
        with trio.move_on_after(10):
            await self._bell.until(lambda: doc.revision_of(marks.key) != seen)
            self._in_doubt = False
            self._follow()

    async def _save(self) -> bool:
        async with self._saving:
            if (memory := self._memory) != self._on_disk:
                data = msgspec.json.encode(_Saved(memory, self._clock.boot_id(), self._booted_at()))
                try:
                    await self._clock.in_thread(partial(self._disk.write, self._path, data))
                except OSError as error:
                    log.warning("cannot write %s: %s", self._path, error.strerror)
                    return False
                self._on_disk = memory
        return True

    def _load(self) -> _Memory:
        try:
            if (data := self._disk.read(self._path)) is None:
                return _Memory()
            saved = msgspec.json.decode(data, type=_Saved)
        except (OSError, msgspec.DecodeError, UnicodeError) as error:
            log.warning("%s cannot be read, and is ignored: %s", self._path, error)
            return _Memory()
        if saved.boot == self._clock.boot_id():
            return saved.memory
        claim, shift = saved.memory.claim, saved.booted_at - self._booted_at()
        return _Memory(replace(claim, until=claim.until and claim.until + shift), FREE, saved.memory.policy)

    def _booted_at(self) -> float:
        return self._clock.wall() - self._clock.boottime()
