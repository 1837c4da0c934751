"""The worker's one call: the document and what the member has in, actions out.

Processes and state that the document does not know, or that cannot be read in it, are left exactly as they are.
"""

from collections.abc import Iterable

from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.moves import Move
from meshctl.model.process import Process
from meshctl.model.programs import Instance
from meshctl.sched.worker.actions import Action, Discard, Forget, Kill, LocalState, Stop, Supersede
from meshctl.sched.worker.durability import keep_step
from meshctl.sched.worker.hardware import core_steps
from meshctl.sched.worker.holder import current_copy, holder_step, live_process
from meshctl.sched.worker.moving import move_steps
from meshctl.sched.worker.resting import instances_here, rest_step
from meshctl.sched.worker.supplies import prepare_steps
from meshctl.sched.worker.yielding import owner_steps


def next_actions(doc: Document, has: LocalState, ids: Iterable[str] | None = None) -> list[Action]:
    """For these instances, or all. Where two actions share a subject, the earlier one goes first."""
    ids = instances_here(doc, has) if ids is None else ids
    if has.store_is_behind or doc.is_catching_up:
        ends = (_end_earlier_epoch(doc, has, id) for id in sorted(ids))
        return [*filter(None, ends), *owner_steps(doc, has)]
    actions: list[Action] = [step for id in sorted(ids) if (step := _step(doc, has, id))]
    if doc.supplies:
        actions += prepare_steps(doc, has, ids)
    for move in doc.moves.values():
        if has.member in (move.source, move.target):
            actions += move_steps(doc, has, move)
    return [*actions, *owner_steps(doc, has), *core_steps(doc, has)]


def _step(doc: Document, has: LocalState, id: str) -> Action | None:
    if doc.erasures and (step := _erase(doc, has, id)):
        return step
    if (instance := doc.instances.get(id)) is None:
        return _drop_staged(doc, has, id, None)
    mine, program = instance.holder == has.member, doc.programs.get(instance.program)
    process = has.processes.get(instance.ident)
    if not mine and (step := keep_step(has, instance)):
        return step
    if process and not (mine and (process.lineage, process.epoch) == (instance.lineage, instance.epoch)):
        return _clear_away(process, instance, exclusive=program is None or program.spec.exclusive)
    if mine and program and (step := holder_step(doc, has, program, instance)):
        return step
    if mine and program and (step := rest_step(doc, has, program, instance)):
        return step
    if mine and (doc.move_of.get(instance.ident) or current_copy(has, instance) is None):
        return None  # any copy may yet be needed
    return _tidy(doc, has, instance)


def _end_earlier_epoch(doc: Document, has: LocalState, id: str) -> Action | None:
    """The one thing that even a store which is behind is right about."""
    instance, process = doc.instances.get(id), live_process(has, id)
    is_earlier = instance and process and process.lineage == instance.lineage and process.epoch < instance.epoch
    return _step(doc, has, id) if is_earlier else None


def _erase(doc: Document, has: LocalState, id: str) -> Action | None:
    """What is left of an instance that was purged while this member was down."""
    if (process := has.processes.get(id)) and doc.is_erased(process):
        return Forget(id) if process.over else Kill(id)
    copies = sorted(has.copies.get(id, {}).items())
    return next((Discard(id, slot) for slot, copy in copies if doc.is_erased(copy)), None)


def _clear_away(process: Process, instance: Instance, *, exclusive: bool) -> Action | None:
    if process.over:
        return Forget(process.id)
    replaced = process.lineage == instance.lineage and process.epoch < instance.epoch
    if process.fence_s is not None or process.stuck or (replaced and exclusive):
        return Kill(process.id)
    return None if process.state == "stopping" else Stop(process.id)


def _tidy(doc: Document, has: LocalState, instance: Instance) -> Action | None:
    """What frees space comes first, as a mark may need some."""
    if step := _drop_staged(doc, has, instance.ident, instance):
        return step
    slots = has.copies.get(instance.ident, {})
    copies = {slot: copy for slot, copy in slots.items() if copy.lineage == instance.lineage and slot != INCOMING}
    if spent := [slot for slot, copy in copies.items() if _is_spent(copy, instance, has)]:
        return Discard(instance.ident, min(spent))
    left = copies.get(CURRENT)
    return Supersede(instance.ident) if left and left.epoch < instance.epoch and not left.superseded else None


def _drop_staged(doc: Document, has: LocalState, id: str, instance: Instance | None) -> Action | None:
    """Once its move is gone. A pre-copy is torn, so it goes even if the document does not know it."""
    copy = has.copies.get(id, {}).get(INCOMING)
    if copy is None or Move.key_of(copy.move or "") in doc.entries:
        return None
    known = instance is not None and copy.lineage == instance.lineage and copy.epoch <= doc.next_epoch(instance)
    return Discard(id, INCOMING) if known or not copy.verified else None


def _is_spent(copy: Copy, instance: Instance, has: LocalState) -> bool:
    if copy.epoch <= instance.erased_through:
        return True
    if copy.epoch >= instance.epoch:
        return False
    if copy.seal:
        came_back = instance.holder == has.member and instance.arrived_by is not None
        return came_back or copy.epoch <= instance.spare_through
    # This member was lost while it held the instance, so the copy has writes that no other has. Only a later
    # one of that kind displaces it, which bounds them.
    others = has.copies[instance.ident].values()
    later = (o for o in others if o.lineage == copy.lineage and o.slot != INCOMING and not o.seal)
    return copy.epoch <= instance.spare_through and any(copy.epoch < each.epoch < instance.epoch for each in later)
