"""Moves that a leader finds in the store: a predecessor's, and those that it cannot read.

All that a move needs is in the document, so a new leader carries it on from its phase, and only `move_timeout` starts
again.
"""

from meshctl.model.moves import Move, Outcome
from meshctl.sched.moves.start import describe
from meshctl.sched.tick import Tick


def take_over(tick: Tick, leader: str) -> None:
    for id, move in sorted(tick.doc.moves.items()):
        name = describe(tick, move.programs, move.index)
        text = f"{leader} takes over the move of {name} to {move.target}, in phase {move.phase}"
        tick.stage(tick.edit().note("move_resumed", text, tick.view.lead_of(move.programs), move.target, id))


def end_unreadable(tick: Tick) -> None:
    """If the target has claimed, the instances say so; if it has not, it never will once the key is gone."""
    doc = tick.doc
    for id in doc.unreadable_ids(Move):
        key = Move.key_of(id)
        outcomes = [each for each in doc.outcomes.values() if each.move == id]
        arrived = [each for each in doc.instances.values() if each.arrived_by == id]
        programs = {name for each in outcomes for name in each.programs} | {each.program for each in arrived}
        holder = arrived[0].holder if arrived else None
        then = f"{holder} holds its newest state" if holder else "what it was to move stays where it is"
        text = f"the move {id} failed: {doc.unreadable[key]}; {then}"
        edit = tick.edit().delete(key)
        if programs:
            tick.happened(edit, "move_failed", text, tuple(sorted(programs)), holder, id)
        else:
            edit.note("move_failed", text, move=id)
        tick.stage(edit)
    _drop_stray_outcomes(tick)


def _drop_stray_outcomes(tick: Tick) -> None:
    """Whoever could not read a move did not know its outcomes' keys. None is written once its move is gone."""
    doc = tick.doc
    for id in doc.all_ids(Outcome):
        if Move.key_of(id.rpartition(":")[0]) not in doc.entries:
            tick.stage(tick.edit().drop(Outcome.key_of(id)))
