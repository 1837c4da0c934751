"""What each of the worker's actions does to the disk and the keeper, one atomic step at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.moves import Move, Outcome
from meshctl.sched.worker import actions as do
from tests.simulator.disk import TORN, Failed
from tests.simulator.machine import Machine
from tests.simulator.timeline import Steps

_STEP_S = 0.02
_POLL_S = 0.25
_PATIENCE_S = 7.0


class Source(NamedTuple):
    machine: Machine
    view: Document


def on_instance(machine: Machine, action: do.Action, seen_revision: int) -> Steps[None]:
    yield machine.time.about(_STEP_S)
    if isinstance(action, do.Create | do.Adopt | do.Install):
        yield from _put_in_place(machine, action)
    elif isinstance(action, do.Seal | do.Unseal | do.Supersede | do.Discard):
        _on_disk(machine, action)
    elif isinstance(action, do.OnInstance):
        _on_keeper(machine, action, seen_revision)


def _put_in_place(machine: Machine, action: do.Create | do.Adopt | do.Install) -> Steps[None]:
    disk, id, slot = machine.disk, action.id, INCOMING
    if isinstance(action, do.Adopt):
        slot = action.slot
        disk.relabel(id, slot, lineage=action.lineage, epoch=action.epoch, sealed_for=None, superseded=False)
        if not disk.copies[id][slot].intact:
            machine.ledger.is_mislaid(machine.name, disk.copies[id][slot])
    elif isinstance(action, do.Create):
        disk.make(Copy(id, INCOMING, action.lineage, action.epoch))
    if slot != CURRENT:
        yield _STEP_S
        disk.set_current_aside(id)
        yield _STEP_S
        disk.rename(id, slot, CURRENT)


def _on_disk(machine: Machine, action: do.Seal | do.Unseal | do.Supersede | do.Discard) -> None:
    if isinstance(action, do.Discard):
        machine.ledger.is_discarded(machine.name, *machine.disk.remove(action.id, action.slot))
    elif isinstance(action, do.Supersede):
        machine.disk.relabel(action.id, CURRENT, superseded=True)
    elif isinstance(action, do.Seal):
        machine.disk.relabel(action.id, CURRENT, sealed_for=action.move)
    else:
        machine.disk.unseal(action.id)


def _on_keeper(machine: Machine, action: do.OnInstance, seen_revision: int) -> None:
    keeper = machine.keeper
    keeper.answer()
    if isinstance(action, do.Start):
        machine.ledger.is_launched(action.id, action.launch.epoch, seen_revision)
        keeper.start(action.launch)
    elif isinstance(action, do.Forget):
        keeper.forget(action.id)
    elif isinstance(action, do.SetFence):
        keeper.entries[action.id].set_fence(action.fence_s)
    else:
        entry = keeper.entries[action.id]
        machine.ledger.is_stopped(machine.name, entry.process)
        (entry.kill if isinstance(action, do.Kill) else entry.stop)()


def pull(target: Machine, view: Document, move: Move, peer: Callable[[str], Source | None]) -> Steps[Outcome]:
    if any(id not in view.instances for id in move.instances):
        raise Failed("an instance is gone")
    for instance in [view.instances[id] for id in move.instances]:
        _stage(target, Copy(instance.ident, INCOMING, instance.lineage, instance.epoch + 1, move.id))
    if target.next_pull_hangs:
        target.next_pull_hangs = False
        yield math.inf
    # A claim that is still on its way may rest on a verified copy, so that one is never written to again.
    for id in [id for id in move.instances if not target.disk.copies[id][INCOMING].verified]:
        source = yield from _await_source(target, move, id, peer)
        yield from _copy(source.machine, target, id)
        if peer(move.source) is None:
            raise Failed(f"{move.source} hung up")
    if move.phase == "copying":
        return Outcome(move.id, target.name, "copied", move.programs)
    for id in move.instances:
        target.disk.relabel(id, INCOMING, verified=True)
        yield _STEP_S
    return Outcome(move.id, target.name, "copied", move.programs, stopped_at=target.time.now)


def _stage(target: Machine, copy: Copy) -> None:
    old = target.disk.find(copy.id, INCOMING)
    if old is None or not old.intact:
        target.disk.make(copy)
    elif old.move != copy.move:
        target.disk.relabel(copy.id, INCOMING, lineage=copy.lineage, epoch=copy.epoch, move=copy.move, verified=False)


def _await_source(target: Machine, move: Move, id: str, peer: Callable[[str], Source | None]) -> Steps[Source]:
    time = target.time
    give_up_at = time.now + _PATIENCE_S
    while time.now < give_up_at:
        source = peer(move.source)
        if source and time.now >= target.unreachable_until and serves(source, move, id):
            return source
        yield _POLL_S
    raise Failed(f"{move.source} does not serve {id}")


def serves(source: Source, move: Move, id: str) -> bool:
    copy = source.machine.disk.find(id, CURRENT)
    if copy is None or not copy.intact or move.id not in source.view.moves:
        return False
    return move.phase == "copying" or copy.sealed_for == move.id


def _copy(source: Machine, target: Machine, id: str) -> Steps[None]:
    """A directory that is written to while it is read arrives torn."""
    folder, staged = source.disk.folders[id, CURRENT], target.disk.folders[id, INCOMING]
    before, staged.content = folder.content, TORN
    yield target.time.about(0.2)
    if entry := source.keeper.entries.get(id):
        entry.write()
    if not (folder.there and staged.there) or target.time.now < target.disk.full_until:
        raise Failed(f"{id} cannot be copied")
    if folder.content == before:
        staged.content = before
