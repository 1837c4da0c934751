"""When state is synced, so that a power cut takes nothing that the mesh has called safe.

- A job's state is synced by the keeper, before it records the result.
- A program that is not about to run again is synced once it has exited, and before that exit is acknowledged.
- A handoff does not wait for the source's state to be synced: its copy is only `sealing`. It is synced after the claim,
  and is `sealed_for` the move from then on. Only such a copy is whole after a power cut, so only such a one counts.
"""

from meshctl.model.copies import CURRENT
from meshctl.model.document import Document
from meshctl.model.moves import Outcome
from meshctl.model.programs import Instance, Program
from meshctl.sched.worker.actions import Action, Keep, LocalState, Sync
from meshctl.sched.worker.yielding import reaction_here


def sync_step(doc: Document, has: LocalState, program: Program, instance: Instance) -> Action | None:
    """For a holder that has the state in place."""
    id, process = instance.ident, has.processes.get(instance.ident)
    if process is None or not process.over or has.synced.get(id) == process:
        return None
    if process.state != "stopped":
        return None if has.keeper_syncs else Sync(id, process)
    leaves = (move := doc.move_of.get(id)) is not None and move.phase == "handoff"
    waits = not instance.booked or reaction_here(has, program.spec.on_owner).yields
    return Sync(id, process) if not instance.wanted(program) or (waits and not leaves) else None


def keep_step(has: LocalState, instance: Instance) -> Action | None:
    """For the copy that a handoff has left behind."""
    copy, process = has.copies.get(instance.ident, {}).get(CURRENT), has.processes.get(instance.ident)
    if copy is None or copy.sealing is None or copy.lineage != instance.lineage or copy.epoch >= instance.epoch:
        return None
    # The keeper forgets a stopped process in a reboot. So either of these shows that there was none since the seal.
    is_whole = copy.id in has.sealed_here or (process and (process.state, process.epoch) == ("stopped", copy.epoch))
    return Keep(copy.id, copy.sealing) if is_whole else None


def cut_short(doc: Document, has: LocalState) -> list[Outcome]:
    """As an agent starts: the handoffs in which its machine may have lost power, and with it the unit's last writes."""
    detail = f"{has.member} was restarted during the handoff, and may have lost what was not yet synced"
    return [
        Outcome(move.id, has.member, "failed", move.programs, detail)
        for move in doc.moves.values()
        if (move.source, move.phase) == (has.member, "handoff")
        if any(_was_in_use(doc, id) and id not in has.processes for id in move.instances)
    ]


def _was_in_use(doc: Document, id: str) -> bool:
    return id in doc.instances and doc.instances[id].in_use
