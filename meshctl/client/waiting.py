"""Calls that last. Each needs the store at its start, and then rides out outages."""

import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Literal

import trio
from msgspec.structs import replace

from meshctl.client.editing import change, new_token
from meshctl.client.status import leader_of, move_status, program_status
from meshctl.client.values import DrainProgress, InstanceStatus, MoveProgress, ProgramStatus
from meshctl.model.arrays import format_numbers, task_name
from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput, MeshError, StoreUnreachable
from meshctl.model.moves import Move, Request
from meshctl.model.names import split_instance
from meshctl.model.notes import Note
from meshctl.model.programs import Instance, Reason
from meshctl.model.quantities import format_duration
from meshctl.sched import causes
from meshctl.sched.commands import operators
from meshctl.store.mesh import Changes, MeshStore

Goal = Literal["ready", "done"]
RETRY_S = 1.0


class Watch:
    def __init__(self, updates: AsyncIterator[Changes]) -> None:
        self._updates = updates
        self.doc = Document()

    async def advance(self, applied: Callable[[Change, Change], object] | None = None) -> None:
        """`applied` is given each change, and the one that undoes it."""
        update = await anext(self._updates)
        for each in self.doc.changes_to(update.changes) if update.complete else update.changes:
            undo = self.doc.apply(each)
            if applied:
                applied(each, undo)


@asynccontextmanager
async def watching(mesh: MeshStore) -> AsyncIterator[Watch]:
    async with mesh.follow() as updates:
        watch = Watch(updates)
        await watch.advance()
        yield watch


async def for_programs(
    mesh: MeshStore, references: Sequence[str], goal: Goal, timeout: float | None
) -> dict[str, ProgramStatus]:
    """An array is waited for to its last task, even if others have failed."""
    for reference in references:
        split_instance(reference)
    doc = await mesh.read()
    with trio.move_on_after(math.inf if timeout is None else timeout):
        if left := _unreached(doc, references, goal):
            async with watching(mesh) as watch:
                doc = watch.doc
                while left:  # with thousands, a change is held against the first of them only
                    if not _has_settled(doc, left[0], goal):
                        await watch.advance()
                    elif left.popleft() and not left:
                        left = _unreached(doc, references, goal)
    if left := _unreached(doc, references, goal):
        hindrance = _hindrance(_status_of(doc, left[0]))
        raise MeshError(f"{left[0]} is not {goal} after {format_duration(timeout or 0)}: {hindrance}")
    statuses = {reference: _status_of(doc, reference) for reference in references}
    for name, array in statuses.items():
        if name in doc.arrays and (failed := [each for each in array.instances if each.state == "failed"]):
            numbers = format_numbers((each.index for each in failed), 200)
            first = f"{task_name(name, failed[0].index)}: {_cause(failed[0])}"
            raise MeshError(f"{len(failed):,} of the {len(array.instances):,} tasks have failed: {numbers} ({first})")
    return statuses


def _unreached(doc: Document, references: Sequence[str], goal: Goal) -> deque[str]:
    names = (each for name in references for each in [t.name for t in operators.tasks_of(doc, name)] or [name])
    left = deque(name for name in names if not _has_settled(doc, name, goal))
    for reference in references:
        if reference not in doc.arrays:
            _has_reached(doc, reference, goal)  # a task that is named by itself fails the wait at once
    return left


def _has_settled(doc: Document, reference: str, goal: Goal) -> bool:
    task, instance = doc.programs.get(reference), doc.replicas_of(reference).get(0)
    if task and task.array and (instance is None or (instance.finished(task) and not instance.missing)):
        return instance is not None
    return _has_reached(doc, reference, goal)


def _status_of(doc: Document, reference: str) -> ProgramStatus:
    """For an array, its tasks are the instances, and their numbers the indices."""
    if not (tasks := operators.tasks_of(doc, reference)):
        return program_status(doc, operators.find_replicas(doc, reference)[0])
    each = (replace(program_status(doc, task).instances[0], index=task.spec.task) for task in tasks)
    return ProgramStatus(f"{reference} has {len(tasks):,} tasks", False, tuple(each), array=reference)


def _cause(failed: InstanceStatus) -> str:
    return failed.reason or f"exit code {failed.exit_code}"


def _has_reached(doc: Document, reference: str, goal: Goal) -> bool:
    program, index = operators.find_replicas(doc, reference)
    name = program.name
    if goal == "done" and program.spec.kind != "job":
        raise BadInput(f'{name} is a service, which is never done; wait for "ready"')
    instances = [each for each in program_status(doc, program).instances if program.declares(each.index)]
    instances = [each for each in instances if index in (None, each.index)]
    if failed := next((each for each in instances if each.state == "failed"), None):
        cause = f"{name}:{failed.index} has failed: {_cause(failed)}"
        raise MeshError(doc.why(name) if program.spec.lockstep else cause)
    if program.spec.replicas == "all":  # "every member" means those that are there
        there = [each for each in instances if doc.is_up(each.member) or each.state == "done"]
        instances = [each for each in there if program.stopped or each.state != "stopped"]
        if not instances:
            return False
    serving = goal == "ready" and not program.stopped
    return all(
        each.state == "done" or (serving and each.state == "running" and not each.outdated) for each in instances
    )


def _hindrance(status: ProgramStatus) -> str:
    states = ", ".join(sorted({each.state for each in status.instances})) or "pending"
    reasons = [*(each.reason for each in status.instances), status.why if states != "stopped" else None]
    return f"it is {states}" + next((f" ({reason})" for reason in reasons if reason), "")


async def for_drain(mesh: MeshStore, member: str, report: Callable[[DrainProgress], object] | None) -> None:
    async with watching(mesh) as watch:
        last = None
        while left := operators.left_to_drain(watch.doc, member):
            if not watch.doc.marks_of(member).draining:
                raise MeshError(f"the drain of {member} was called off, with {', '.join(left)} still there")
            progress = DrainProgress(leader_of(watch.doc), left)
            if report and progress != last:
                report(last := progress)
            await watch.advance()


async def for_move(mesh: MeshStore, id: str, since: int, report: Callable[[MoveProgress], object] | None) -> Note:
    """`since` is a `seq` from before the request was written."""
    async with watching(mesh) as watch:
        last = None
        while True:
            with suppress(StoreUnreachable):
                if verdict := await _verdict(mesh, watch.doc, id, since):
                    return verdict
            progress = _move_progress(watch.doc, id)
            if report and progress and progress != last:
                report(last := progress)
            with trio.move_on_after(RETRY_S):
                await watch.advance()


def _request(doc: Document, id: str) -> Request | None:
    return next((each for each in doc.requests.values() if each.id == id), None)


def _reason(doc: Document, id: str) -> Reason | None:
    reasons = (history.reason for history in doc.histories.values())
    return next((reason for reason in reasons if reason and causes.is_of_request(reason, id)), None)


def _move_progress(doc: Document, id: str) -> MoveProgress | None:
    if move := doc.moves.get(id):
        return MoveProgress(leader_of(doc), move_status(doc, move), None)
    reason = _reason(doc, id)
    return MoveProgress(leader_of(doc), None, reason.text if reason else None) if _request(doc, id) else None


async def _verdict(mesh: MeshStore, doc: Document, id: str, since: int) -> Note | None:
    """The note of a move that is done, or None while it goes on. Any other end is raised."""
    if Move.key_of(id) in doc.entries:  # readable or not
        return None
    if request := _request(doc, id):
        await _give_up_if_blocked(mesh, request, _reason(doc, id))
        return None
    # The verdict is written with the record's removal: as a note, or as a notice that is not in the stream yet.
    for note in [*(notice.note for notice in doc.pending_notes.values()), *await mesh.notes(since)]:
        if note.move == id and note.kind == "move_done":
            return note
        if note.move == id and note.kind == "move_failed":
            raise MeshError(note.text)
    raise MeshError("the move has ended, but its verdict is no longer in the notes; see `meshctl status`")


async def _give_up_if_blocked(mesh: MeshStore, request: Request, reason: Reason | None) -> None:
    if reason is None or causes.passes_by_itself(reason, request.id):
        return

    def withdraw(doc: Document) -> Edit:
        if doc.requests.get(request.instance) != request:  # it has begun after all, or was replaced
            return Edit(doc)
        return operators.withdraw(doc, request.instance, new_token(), reason.text)

    if await change(mesh, (Request, Instance), withdraw):
        raise MeshError(f"{reason.text}; the request is withdrawn")
