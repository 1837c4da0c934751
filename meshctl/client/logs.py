"""A program's output, from any machine and across moves."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from meshctl.client.calling import Tickets, find_stand_in
from meshctl.client.log_reader import PASSING, RETRY_S, LogReader, pause
from meshctl.client.program_watch import ProgramWatch, watching
from meshctl.model.document import Document
from meshctl.model.errors import BadInput, MeshError, StoreUnreachable, unwrapped
from meshctl.model.frozen import Frozen
from meshctl.model.members import Leftover, Report
from meshctl.model.programs import Instance
from meshctl.sched.commands import operators
from meshctl.store.mesh import MeshStore

# How long a follower waits for the member that a program has left, as through a restart of its agent.
PATIENCE_S = 15.0


class Output(Frozen, frozen=True):
    program: str
    index: int
    member: str
    epoch: int
    data: bytes
    several: bool  # other replicas' output may come between this piece and the next


class Wanted(NamedTuple):
    follow: bool
    lines: int | None
    member: str | None


async def logs(
    mesh: MeshStore,
    reference: str,
    wanted: Wanted,
    each: Callable[[Output], object],
    warn: Callable[[str], object] | None,
) -> None:
    if wanted.lines is not None and wanted.lines < 0:
        raise BadInput("the number of lines cannot be negative")
    async with watching(mesh, reference, readiness=False) as watch, Tickets(mesh) as tickets:
        if wanted.member is not None:
            operators.find_member(watch.doc, wanted.member)
        await tickets.secret()
        session = _Session(mesh, watch, tickets, wanted, each, warn or (lambda _: None))
        await session.show_the_past()
        if wanted.follow:
            await session.follow()


class _Session:
    def __init__(
        self,
        mesh: MeshStore,
        watch: ProgramWatch,
        tickets: Tickets,
        wanted: Wanted,
        each: Callable[[Output], object],
        warn: Callable[[str], object],
    ) -> None:
        self._mesh, self._watch, self._tickets, self._wanted = mesh, watch, tickets, wanted
        self._each, self._warn = each, warn
        self._readers: dict[str, LogReader] = {}
        self._holders: dict[str, Instance] = {}  # each instance as of its reader's epoch

    async def show_the_past(self) -> None:
        instances, copies = self._current(), await self._read_copies()
        if not instances and not self._wanted.follow:
            raise MeshError(f"{self._watch.name} has not run yet: {self._watch.doc.why(self._watch.name)}")
        failures = []
        for instance in instances:
            reader, needed = self._reader(instance), self._wanted.member or instance.holder or ""
            members = {needed} if self._wanted.member else {needed} | copies.copies_of(instance.ident).keys()
            await self._let_a_standby_answer(reader, instance)
            await reader.replay(members, instance.epoch, self._wanted.lines, RETRY_S)
            if not self._wanted.follow and needed in reader.unreached:
                failures.append(_missing(reader, needed, reader.unreached.pop(needed)))
            reader.unreached.pop(instance.holder or "", None)  # a follower goes on calling it
            self._settle(reader, instance)
        for failure in failures[:-1]:
            self._warn(failure)
        if failures:
            raise MeshError(failures[-1])

    async def follow(self) -> None:
        """Until the program is removed, or is a job that has ended."""
        followed = set[str]()
        with unwrapped():
            async with trio.open_nursery() as nursery:
                while not self._is_over():
                    for id in {each.ident for each in self._current()} - followed:
                        followed.add(id)
                        nursery.start_soon(self._follow_replica, id)
                    await self._watch.bell.next_ring.wait()
                nursery.cancel_scope.cancel()
        for instance in (self._holders | {each.ident: each for each in self._current()}).values():
            await self._catch_up(instance, instance.epoch)

    async def _let_a_standby_answer(self, reader: LogReader, instance: Instance) -> None:
        """Output is synced only once a program has stopped."""
        standby = await find_stand_in(self._mesh, self._watch.doc, instance)
        if standby and instance.holder and standby[1].is_last and standby[1].epoch == instance.epoch:
            reader.stand_ins[instance.holder] = standby[0]

    async def _follow_replica(self, id: str) -> None:
        watch = self._watch
        while True:
            await watch.bell.until(partial(self._placed, id))
            instance = watch.doc.instances[id]
            if self._reader(instance).epoch < instance.epoch:
                await self._catch_up(instance, instance.epoch - 1)
            with unwrapped():
                async with trio.open_nursery() as nursery:
                    if self._wanted.member in (None, instance.holder):
                        nursery.start_soon(self._stay_with, self._reader(instance), instance.holder or "")
                    await watch.bell.until(partial(self._has_moved_on, instance))
                    nursery.cancel_scope.cancel()

    async def _stay_with(self, reader: LogReader, member: str) -> None:
        heard_at, told = trio.current_time(), False
        while True:
            began = trio.current_time()
            try:
                await reader.read(member)
                heard_at, told = trio.current_time(), False
            except PASSING as error:
                if trio.current_time() - began > PATIENCE_S:
                    heard_at, told = trio.current_time(), False
                elif not told and trio.current_time() - heard_at > PATIENCE_S:
                    told = True
                    self._warn(f"waiting for the output of {reader.id}: {error}")
            await pause()

    async def _catch_up(self, instance: Instance, through: int) -> None:
        """An epoch ends only after its last process, so what its member has then is all of it."""
        reader, last = self._reader(instance), self._holders.get(instance.ident)
        members = {last.holder or ""} if last else set()
        if through > reader.epoch:
            members |= {instance.holder or ""} | await self._members_with_copies(instance.ident)
        members = {each for each in members if self._wanted.member in (None, each)}
        await reader.replay(members, through, None, PATIENCE_S)
        self._settle(reader, instance)

    def _settle(self, reader: LogReader, instance: Instance) -> None:
        for member, why in sorted(reader.unreached.items()):
            self._warn(_missing(reader, member, why))
        reader.go_to(instance.epoch)
        self._holders[instance.ident] = instance

    async def _read_copies(self) -> Document:
        """A member keeps an instance's output for as long as a copy of its state."""
        return await self._mesh.read(Report, Leftover)

    async def _members_with_copies(self, id: str) -> set[str]:
        while True:
            with suppress(StoreUnreachable):
                return set((await self._read_copies()).copies_of(id))
            await pause()

    def _reader(self, instance: Instance) -> LogReader:
        if instance.ident not in self._readers:
            take = partial(self._take, instance.index)
            self._readers[instance.ident] = LogReader(instance.ident, self._watch.doc, self._tickets, take, self._warn)
        return self._readers[instance.ident]

    def _take(self, index: int, member: str, epoch: int, data: bytes) -> None:
        watch, program = self._watch, self._watch.program
        several = watch.index is None and (len(self._readers) > 1 or (program and program.spec.replicas != 1))
        self._each(Output(watch.name, index, member, epoch, data, bool(several)))

    def _current(self) -> list[Instance]:
        program = self._watch.program
        return [each for each in self._watch.instances if each.active or (program and program.declares(each.index))]

    def _placed(self, id: str) -> Instance | None:
        instance = self._watch.doc.instances.get(id)
        return instance if instance and instance.holder else None

    def _has_moved_on(self, instance: Instance) -> bool:
        now = self._placed(instance.ident)
        return now is not None and now.epoch > instance.epoch

    def _is_over(self) -> bool:
        program, instances = self._watch.program, self._current()
        if program is None or program.removed:
            return not instances
        replicas = program.spec.replicas
        all_placed = (
            self._watch.index is not None or replicas == "all" or program.spec.lockstep or len(instances) >= replicas
        )
        return bool(instances) and all_placed and all(each.finished(program) for each in instances)


def _missing(reader: LogReader, member: str, why: str) -> str:
    return f"cannot show what {reader.id} wrote on {member}: {why}"
