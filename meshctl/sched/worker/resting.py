"""Instances at rest: those that have finished, were stopped or removed, or that the mesh does not know.

A member may have thousands, so it repeats nothing of them. What is worth knowing is written once: how the last run
ended and how large the state is, into the instance; and copies that the instance does not imply, as a leftover.
"""

from msgspec.structs import replace

from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.members import DISK_GRAIN, Leftover, Use
from meshctl.model.programs import Instance, Program
from meshctl.sched.worker.acknowledge import acknowledge
from meshctl.sched.worker.actions import Action, Forget, LocalState, Thin
from meshctl.sched.worker.holder import current_copy, live_process
from meshctl.sched.worker.supplies import has_a_next_task, is_to_be_thinned


def instances_here(doc: Document, has: LocalState) -> set[str]:
    return doc.held_by(has.member).keys() | has.copies.keys() | has.processes.keys()


def is_live(doc: Document, has: LocalState, id: str) -> bool:
    """Whether it runs, is booked to, or is moving, here or elsewhere."""
    instance = doc.instances.get(id)
    return (instance is not None and instance.in_use) or id in doc.move_of or live_process(has, id) is not None


def rest_step(doc: Document, has: LocalState, program: Program, instance: Instance) -> Action | None:
    """For a holder that has nothing left to acknowledge."""
    id = instance.ident
    if instance.wanted(program) or is_live(doc, has, id):
        return None
    if id in has.processes:
        return Thin(id, has_a_next_task(doc, program)) if is_to_be_thinned(has, program, instance) else Forget(id)
    copy, use = current_copy(has, instance), instance.last_use or Use()
    size = has.sizes.get(id, {}).get(copy) if copy else None
    if size is not None and abs(size - use.disk) > DISK_GRAIN:
        return acknowledge(doc, replace(instance, last_use=replace(use, disk=size)))
    return None


def whole_copies(has: LocalState, id: str) -> tuple[Copy, ...]:
    return tuple(copy for slot, copy in sorted(has.copies.get(id, {}).items()) if slot != INCOMING)


def leftover_of(doc: Document, has: LocalState, id: str) -> Leftover | None:
    slots = has.copies.get(id, {})
    if slots.keys() == {CURRENT} and _implies_its_state(doc, has, id):
        return None
    copies = whole_copies(has, id)
    return Leftover(has.member, id, copies) if copies else None


def _implies_its_state(doc: Document, has: LocalState, id: str) -> bool:
    """A removed instance does not: it is about to lose its holder, and is purged once no member lists a copy."""
    instance = doc.held_by(has.member).get(id)
    program = doc.programs.get(instance.program) if instance else None
    return bool(instance and program and program.declares(instance.index) and current_copy(has, instance))
