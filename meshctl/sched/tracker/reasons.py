"""Reasons for the programs that are not among the first candidates, where someone will want one."""

from meshctl.sched.score.best_member import choose
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.tracker.movables import Movables, why_fixed
from meshctl.sched.view.member_table import Indices
from meshctl.sched.view.units import anchor_of


def explain_stays(tick: Tick, movables: Movables, candidates: Indices) -> None:
    """For those that have been explained before, and for guests on a busy machine, whose owner sees them stay."""
    guests = _guests_of_busy_members(tick)
    unexplained = (tick.view.explained | guests.keys()) - tick.explanations.keys()
    rows = set(candidates.tolist()) if unexplained else set()
    for anchor in unexplained:
        if row := [row for row in movables.rows.get(anchor, ()) if row in rows]:
            text = f"{anchor} would gain from a move, and waits behind more pressing ones"
            tick.explain(anchor, Explanation("waiting", "candidate queue", text.__str__, movables.at[row[0]].source))
        elif anchor in guests:
            _explain_guest(tick, movables, anchor, guests[anchor])


def _guests_of_busy_members(tick: Tick) -> dict[str, str]:
    """By anchor: the first busy member that it is on."""
    doc, table = tick.doc, tick.view.table
    guests: dict[str, str] = {}
    for member in filter(doc.is_up, (table.names[slot] for slot in table.busy.nonzero()[0].tolist())):
        for id, instance in doc.held_by(member).items():
            if instance.reservation and id not in doc.move_of and instance.program in doc.programs:
                guests.setdefault(anchor_of(doc, instance.program), member)
    return guests


def _explain_guest(tick: Tick, movables: Movables, anchor: str, member: str) -> None:
    if anchor in tick.view.lockstep:
        return
    fixed = why_fixed(tick.view, anchor)
    here = [each.replica for each in movables.of(anchor) if each.source == member]
    just_left = any(each.ident in tick.doc.move_of for each in tick.doc.replicas_of(anchor).values())
    if not fixed and (just_left or not here):  # replicas move one at a time
        return

    def text() -> str:
        why = fixed or (None if here[0].minds_owner else 'it has on_owner = "stay"')
        if why is None:
            choice = choose(tick.view, here[0], tick.now, besides=member)
            why = "no member is better by min_gain" if choice.member else choice.why_not(tick.view, member)
        return f"{anchor} stays on {member}, which is busy: {why}"

    tick.explain(anchor, Explanation("stays", fixed or "nowhere better", text, member))
