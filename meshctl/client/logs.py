"""A program's output, from any machine and across moves."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from meshctl.client.calling import Tickets, find_stand_in
from meshctl.client.log_reader import PASSING, RETRY_S, LogReader, pause
from meshctl.client.program_watch import Watched, tasks_span, watching, watching_array
from meshctl.model.document import Document
from meshctl.model.errors import BadInput, MeshError, StoreUnreachable, unwrapped
from meshctl.model.frozen import Frozen
from meshctl.model.members import Leftover, Report
from meshctl.model.names import split_instance
from meshctl.model.programs import Instance, Program
from meshctl.sched.commands import operators
from meshctl.store.mesh import MeshStore
from meshctl.store.spans import SpanWatch

# How long a follower waits for the member that a program has left, as through a restart of its agent.
PATIENCE_S = 15.0
_LOOK_FOR_TASKS_S = 0.2


class Output(Frozen, frozen=True):
    program: str
    index: int
    member: str
    epoch: int
    data: bytes
    several: bool  # other replicas' or tasks' output may come between this piece and the next


class Wanted(NamedTuple):
    follow: bool
    lines: int | None
    member: str | None
    this_run: bool = False  # without what a job wrote before it was last run again


async def logs(
    mesh: MeshStore,
    reference: str,
    wanted: Wanted,
    each: Callable[[Output], object],
    warn: Callable[[str], object] | None,
) -> None:
    if wanted.lines is not None and wanted.lines < 0:
        raise BadInput("the number of lines cannot be negative")
    is_array = await _is_array(mesh, reference)
    watching_it = watching_array(mesh, reference) if is_array else watching(mesh, reference, readiness=False)
    async with watching_it as watch, Tickets(mesh) as tickets:
        if wanted.member is not None:
            operators.find_member(watch.doc, wanted.member)
        await tickets.secret()

        def session_of(reference: str) -> _Session:
            watched = Watched(watch.doc, watch.bell, reference)
            return _Session(mesh, watched, tickets, wanted, each, warn or (lambda _: None), several=is_array)

        if is_array:
            await _show_tasks(watch, reference, session_of, await _read_copies(mesh), follow=wanted.follow)
        else:
            await session_of(reference).show()


async def _is_array(mesh: MeshStore, reference: str) -> bool:
    name, index = split_instance(reference)
    return index is None and name in (await mesh.read_spans([tasks_span(Program, name)])).arrays


async def _read_copies(mesh: MeshStore) -> Document:
    """A member keeps an instance's output for as long as a copy of its state."""
    return await mesh.read(Report, Leftover)


async def _show_tasks(
    watch: SpanWatch, array: str, session_of: Callable[[str], "_Session"], copies: Document, *, follow: bool
) -> None:
    """Those that have ended in order, and then each from its start. One that cannot be shown holds up no other."""
    doc, failures, shown = watch.doc, list[MeshError](), set[str]()

    async def show(task: Program, copies: Document | None) -> None:
        try:
            await session_of(task.name).show(copies)
        except MeshError as error:
            failures.append(error)

    def is_due(task: Program, *, if_in_use: bool) -> bool:
        instance = doc.replicas_of(task.name).get(0)
        if task.name in shown or instance is None or instance.holder is None:
            return False
        return not follow or instance.finished(task) or (if_in_use and instance.in_use)

    for task in [task for task in operators.tasks_of(doc, array) if is_due(task, if_in_use=False)]:
        shown.add(task.name)
        await show(task, copies)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            while follow and (tasks := [task for task in operators.tasks_of(doc, array) if task.name not in shown]):
                for task in [task for task in tasks if is_due(task, if_in_use=True)]:
                    shown.add(task.name)
                    nursery.start_soon(show, task, None)
                await trio.sleep(_LOOK_FOR_TASKS_S)
    if failures:
        raise MeshError(f"{failures[0]}" + f", nor that of {len(failures) - 1:,} more" * (len(failures) > 1))
    if not shown and not follow:
        raise MeshError(f"no task of {array} has run yet")


class _Session:
    def __init__(
        self,
        mesh: MeshStore,
        watch: Watched,
        tickets: Tickets,
        wanted: Wanted,
        each: Callable[[Output], object],
        warn: Callable[[str], object],
        *,
        several: bool,
    ) -> None:
        self._mesh, self._watch, self._tickets, self._wanted = mesh, watch, tickets, wanted
        self._each, self._warn, self._several = each, warn, several
        self._readers: dict[str, LogReader] = {}
        self._holders: dict[str, Instance] = {}  # each instance as of its reader's epoch

    async def show(self, copies: Document | None = None) -> None:
        await self._show_the_past(self._current(), copies or await _read_copies(self._mesh))
        if self._wanted.follow:
            await self._follow()

    async def _show_the_past(self, instances: list[Instance], copies: Document) -> None:
        program = self._watch.program
        is_a_rerun = self._wanted.this_run and program and program.generation > 1 and program.spec.kind == "job"
        generation = program.generation if program and is_a_rerun else None
        if not instances and not self._wanted.follow:
            raise MeshError(f"{self._watch.name} has not run yet: {self._watch.doc.why(self._watch.name)}")
        failures = []
        for instance in instances:
            reader, needed = self._reader(instance), self._wanted.member or instance.holder or ""
            members = {needed} if self._wanted.member else {needed} | copies.copies_of(instance.ident).keys()
            await self._let_a_standby_answer(reader, instance)
            await reader.replay(members, instance.epoch, self._wanted.lines, RETRY_S, generation)
            if not self._wanted.follow and needed in reader.unreached:
                failures.append(_missing(reader, needed, reader.unreached.pop(needed)))
            reader.unreached.pop(instance.holder or "", None)  # a follower goes on calling it
            self._settle(reader, instance)
        for failure in failures[:-1]:
            self._warn(failure)
        if failures:
            raise MeshError(failures[-1])

    async def _follow(self) -> None:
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

    async def _members_with_copies(self, id: str) -> set[str]:
        while True:
            with suppress(StoreUnreachable):
                return set((await _read_copies(self._mesh)).copies_of(id))
            await pause()

    def _reader(self, instance: Instance) -> LogReader:
        if instance.ident not in self._readers:
            take = partial(self._take, instance.index)
            self._readers[instance.ident] = LogReader(instance.ident, self._watch.doc, self._tickets, take, self._warn)
        return self._readers[instance.ident]

    def _take(self, index: int, member: str, epoch: int, data: bytes) -> None:
        watch, program = self._watch, self._watch.program
        several = watch.index is None and (len(self._readers) > 1 or (program and program.spec.replicas != 1))
        self._each(Output(watch.name, index, member, epoch, data, bool(several or self._several)))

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
