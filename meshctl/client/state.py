"""Taking a copy of an instance's state out of the mesh, and bringing existing data in."""

import os
import secrets
from collections.abc import Callable
from pathlib import Path

from meshctl.base.files import make_directories, sync_directory
from meshctl.client.calling import Tickets, call_holder
from meshctl.client.results import Fetcher, Wanted, receiver_for
from meshctl.model.arrays import format_numbers
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.members import Alive, Member
from meshctl.model.names import split_instance
from meshctl.model.programs import Instance, Program, ProgramHistory
from meshctl.model.standbys import Standby
from meshctl.peer.calls import GET_PRECOPY_PASSES, Done, GetState, PutState
from meshctl.sched.commands import operators
from meshctl.sched.states import shown_instances
from meshctl.store.mesh import MeshStore
from meshctl.transfer.sender import TreeSender
from meshctl.transfer.tree import remove_tree

# The holder bounds each wait, and a dead holder falls silent.
_HOLDER_DECIDES_S = 86400.0


async def get_state(
    mesh: MeshStore, reference: str, directory: Path, warn: Callable[[str], object], *, changed: bool, merge: bool
) -> int:
    """Unless it is to `merge`, the directory appears at once. That of an array lacks the tasks that the error names."""
    directory = check_destination(directory, merge=merge)
    is_merged = merge and directory.exists()
    hidden = f".{directory.name[:100]}.{secrets.token_hex(4)}"
    draft = directory / hidden if is_merged else directory.with_name(hidden)
    try:
        size, missed = await _fetch(mesh, reference, draft, warn, changed=changed)
        if is_merged:
            _merge(draft, directory)
        else:
            draft.rename(directory)
            sync_directory(directory.parent)
    except OSError as error:
        raise MeshError(f"cannot write {error.filename or directory}: {error.strerror}") from None
    finally:
        remove_tree(draft)
    if missed:
        raise MeshError(f"{directory} has the rest of {reference}, but not {missed}")
    return size


def check_destination(directory: Path, *, merge: bool) -> Path:
    directory = directory.resolve()
    if merge:
        nearest = next(each for each in (directory, *directory.parents) if os.path.exists(each))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise BadInput(f"{nearest} is not a directory that can be written to")
    elif directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise BadInput(f"{directory} exists and is not an empty directory")
    elif directory.is_mount():  # the rename would fail, after the whole copy had gone to another disk
        raise BadInput(f"{directory} is a mount point; name a new directory in it")
    return directory


async def _fetch(
    mesh: MeshStore, reference: str, draft: Path, warn: Callable[[str], object], *, changed: bool
) -> tuple[int, str | None]:
    """Returns the size, and which tasks or replicas are missing."""
    name = split_instance(reference)[0]
    program = (await mesh.read_keys([Program.key_of(name)])).programs.get(name)
    has_several = changed and program is not None and program.spec.replicas != 1 and name == reference
    if program and not (program.removed or has_several or (changed and program.spec.files)):
        return await _fetch_whole(mesh, reference, draft, warn), None
    doc = await mesh.read(Program, Instance, ProgramHistory, Member, Alive, Standby)
    async with Tickets(mesh) as tickets:
        fetcher = Fetcher(doc, tickets, warn, changes_only=changed)
        tasks = {task.spec.task or 0: doc.replicas_of(task.name).get(0) for task in operators.tasks_of(doc, reference)}
        if tasks or has_several:
            parts = tasks or shown_instances(doc, operators.find_program(doc, name))
            missed = await _fetch_each(fetcher, "task" if tasks else "replica", parts, draft)
            return fetcher.total_bytes, missed
        await fetcher.fetch([Wanted(operators.find_instance(doc, reference), draft)])
    for why in fetcher.failures.values():
        raise MeshError(f"cannot get the state of {reference}: {why}")
    return fetcher.total_bytes, None


async def _fetch_whole(mesh: MeshStore, reference: str, draft: Path, warn: Callable[[str], object]) -> int:
    """By the call that every version answers."""
    receiver = receiver_for(draft)
    async with call_holder(mesh, reference, or_standby=warn) as holder:
        await holder.channel.send(GetState(holder.secret, holder.id, holder.is_standby))
        for _ in range(GET_PRECOPY_PASSES):
            await receiver.receive_pass(holder.channel, False)
        result = await receiver.receive_pass(holder.channel, True)
        await holder.channel.receive(Done)
    return result.total_bytes


async def _fetch_each(fetcher: Fetcher, noun: str, parts: dict[int, Instance | None], draft: Path) -> str | None:
    make_directories(draft)
    placed = {number: instance for number, instance in parts.items() if instance and instance.holder}
    await fetcher.fetch([Wanted(instance, draft / str(number)) for number, instance in placed.items()])
    missed = dict.fromkeys(parts.keys() - placed.keys(), "it has not started")
    missed |= {number: why for number, each in placed.items() if (why := fetcher.failures.get(each.ident))}
    if not missed:
        return None
    first = min(missed)
    text = f"{noun}{'s' * (len(missed) > 1)} {format_numbers(missed, 200)} ({first}: {missed[first]})"
    if len(missed) == len(parts):
        raise MeshError(f"cannot get the state of {text}")
    return text


def _merge(source: Path, target: Path) -> None:
    """A file takes the place of one of its name. No link in the target is followed."""
    pending = [(source, target)]
    while pending:
        source, target = pending.pop()
        source.chmod(0o700)
        for entry in list(source.iterdir()):
            there, is_folder = target / entry.name, _is_folder(entry)
            if is_folder and _is_folder(there):
                pending.append((entry, there))
                continue
            if is_folder != _is_folder(there) and os.path.lexists(there):
                there.rename(target / f"{entry.name}~{secrets.token_hex(2)}")
            entry.rename(there)
        sync_directory(target)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


async def put_state(mesh: MeshStore, reference: str, directory: Path, replace: bool, by: str) -> None:
    if not directory.is_dir():
        raise BadInput(f"{directory} is not a directory")
    async with call_holder(mesh, reference) as holder:
        await holder.channel.send(PutState(holder.secret, holder.id, replace, by))
        await holder.channel.receive(Done, _HOLDER_DECIDES_S)
        await TreeSender(directory.resolve()).send_pass(holder.channel, True)
        await holder.channel.receive(Done, _HOLDER_DECIDES_S)
