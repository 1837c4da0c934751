"""`on_owner`, as the member itself carries it out. It needs no leader, and no more of the document than it has."""

from meshctl.model.document import Document
from meshctl.model.process import OWNER, Process
from meshctl.model.programs import program_of
from meshctl.model.spec import OnOwner
from meshctl.sched.members.owner_busy import Reaction, busy_for, reaction
from meshctl.sched.worker.actions import Evict, ForOwner, Freeze, LocalState, Thaw


def reaction_here(has: LocalState, on_owner: OnOwner) -> Reaction:
    """By what the member itself knows of its owner."""
    return reaction(on_owner, has.owner_rule, busy_for(claimed=has.claimed, sensed=has.sensed))


def owner_steps(doc: Document, has: LocalState) -> list[ForOwner]:
    guests = (process for _, process in sorted(has.running.items()) if process.state != "stopping")
    return [step for process in guests if (step := _step(doc, has, process))]


def _step(doc: Document, has: LocalState, process: Process) -> ForOwner | None:
    program = doc.programs.get(program_of(process.id))
    on_owner = program.spec.on_owner if program else process.on_owner
    guest = reaction_here(has, on_owner)
    frozen = OWNER in process.frozen
    if process.obstacle and (guest.is_evicted or guest.is_frozen or _must_leave(has, on_owner)):
        if guest.is_evicted and frozen and not process.stuck:
            return Evict(process.id)  # what was in the way may be gone
        if not _is_leaving(doc, has, process.id):
            return None if frozen else Freeze(process.id)
    if guest.is_evicted and not process.stuck:
        # Under a fence it could not exit cleanly, and a stop would spoil a snapshot. It is off the CPU as it is.
        return None if set(process.frozen) - {OWNER} else Evict(process.id)
    if guest.is_frozen and not _is_leaving(doc, has, process.id):
        return None if frozen else Freeze(process.id)
    return Thaw(process.id) if frozen else None


def _must_leave(has: LocalState, on_owner: OnOwner) -> bool:
    return on_owner == "move" and reaction_here(has, "freeze").is_frozen


def _is_leaving(doc: Document, has: LocalState, id: str) -> bool:
    """In a handoff it must answer its hooks, and take in what its feeders still send."""
    move = doc.move_of.get(id)
    return move is not None and move.phase == "handoff" and move.id not in has.outcomes
