"""The ranks that have a cause to change member, whatever the scores are."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from meshctl.model.programs import Instance
from meshctl.sched.groups.gang import Gang
from meshctl.sched.members.owner_busy import reaction_of
from meshctl.sched.tick import Tick
from meshctl.sched.tracker.movables import why_fixed
from meshctl.sched.view.units import why_immovable


class Urgency(IntEnum):
    AT_ONCE = 0  # no run is disturbed and no state is given up, so it needs no proposal
    LOST = 1
    FORCED = 2
    DAMPED = 3  # as an automatic move is, by dwell and the budget


class Cause(NamedTuple):
    urgency: Urgency
    text: str


def must_leave(tick: Tick, gang: Gang, cramped: Mapping[str, str]) -> dict[int, Cause]:
    """By rank, the most urgent first. `cramped` says why it cannot start on a member."""
    found = {
        index: Cause(Urgency.AT_ONCE, f"rank {index} had no member")
        for index in range(gang.size)
        if index not in gang.ranks
    }
    seen: set[str] = set()
    for index, rank in gang.by_seniority:
        member = rank.holder or ""
        if not tick.doc.is_up(member):
            found |= {index: Cause(Urgency.LOST, f"{member} is down")} if gang.is_wanted else {}
        elif member in seen:
            found[index] = Cause(Urgency.AT_ONCE, f"two ranks are on {member}")
        elif cause := _cause(tick, gang, rank, cramped):
            found[index] = cause
        seen.add(member)
    return dict(sorted(found.items(), key=lambda pair: (pair[1].urgency, pair[0])))


def _cause(tick: Tick, gang: Gang, rank: Instance, cramped: Mapping[str, str]) -> Cause | None:
    doc, spec, member = tick.doc, gang.program.spec, rank.holder or ""
    forced = Urgency.FORCED if gang.is_wanted else Urgency.AT_ONCE
    if member in cramped and not (rank.booked and rank.call) and not doc.control.paused:
        return Cause(Urgency.AT_ONCE, f"it cannot start on {member} ({cramped[member]})")
    if spec.pin and member not in spec.pin:
        return Cause(forced, f"{member} is not in its pin")
    if doc.marks_of(member).draining:
        return Cause(forced, f"{member} is being drained")
    if not gang.is_wanted:
        return None
    if member in doc.members and not doc.members[member].allows(spec.user):
        return Cause(Urgency.FORCED, f"{member} does not allow its user")
    if (reaction := reaction_of(doc, spec, member)).leaves:
        return Cause(Urgency.FORCED if reaction.is_evicted else Urgency.DAMPED, f"{member} is busy ({reaction.busy})")
    return None


def why_bound(tick: Tick, gang: Gang, index: int, cause: Cause) -> str | None:
    """Why this rank stays in spite of the cause."""
    if index not in gang.ranks or cause.urgency == Urgency.LOST:
        return None
    if immovable := why_immovable(tick.doc, tick.view.unit(gang.name)):
        return immovable
    if gang.ranks[index].missing:
        return "its state is missing there"
    return why_fixed(tick.view, gang.name, as_a_group=True) if cause.urgency == Urgency.DAMPED else None
