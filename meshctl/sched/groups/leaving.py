"""The ranks that have a cause to change member, whatever the scores are."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from meshctl.sched.groups.gang import Gang
from meshctl.sched.moves.must_leave import Ground, must_leave
from meshctl.sched.moves.residents import Resident, residents_of
from meshctl.sched.tick import Tick
from meshctl.sched.tracker.movables import why_fixed
from meshctl.sched.view.units import why_immovable


class Urgency(IntEnum):
    AT_ONCE = 0  # no run is disturbed and no state is given up, so it needs no proposal
    LOST = 1
    FORCED = 2
    DAMPED = 3  # as an automatic move is, by dwell and the budget


_URGENCIES = {
    Ground.CANNOT_START: Urgency.AT_ONCE,
    Ground.ORDERED: Urgency.FORCED,
    Ground.UNWELCOME: Urgency.FORCED,
    Ground.OWNER: Urgency.DAMPED,
}


class Cause(NamedTuple):
    urgency: Urgency
    text: str


def leaving_ranks(tick: Tick, gang: Gang, cramped: Mapping[str, str]) -> dict[int, Cause]:
    """By rank, the most urgent first. `cramped` says why it cannot start on a member."""
    found = {
        index: Cause(Urgency.AT_ONCE, f"rank {index} had no member")
        for index in range(gang.size)
        if index not in gang.ranks
    }
    residents, seen = residents_of(tick.view, gang.name), set[str]()
    for index, rank in gang.by_seniority:
        member = rank.holder or ""
        if not tick.doc.is_up(member):
            found |= {index: Cause(Urgency.LOST, f"{member} is down")} if gang.is_wanted else {}
        elif member in seen:
            found[index] = Cause(Urgency.AT_ONCE, f"two ranks are on {member}")
        elif cause := _cause(tick, gang, residents[index, member], cramped):
            found[index] = cause
        seen.add(member)
    return dict(sorted(found.items(), key=lambda pair: (pair[1].urgency, pair[0])))


def _cause(tick: Tick, gang: Gang, resident: Resident, cramped: Mapping[str, str]) -> Cause | None:
    rank, member = gang.ranks[resident.index], resident.member
    waits = member in cramped and not (rank.booked and rank.call)
    grounds = must_leave(tick, resident, f"it cannot start on {member} ({cramped[member]})" if waits else None)
    if not gang.is_wanted:
        return next((Cause(Urgency.AT_ONCE, why) for ground, why in grounds if ground == Ground.ORDERED), None)
    return min((Cause(_URGENCIES[ground], why) for ground, why in grounds), key=lambda e: e.urgency, default=None)


def why_bound(tick: Tick, gang: Gang, index: int, cause: Cause) -> str | None:
    """Why this rank stays in spite of the cause."""
    if index not in gang.ranks or cause.urgency == Urgency.LOST:
        return None
    if immovable := why_immovable(tick.doc, tick.view.unit(gang.name)):
        return immovable
    if gang.ranks[index].missing:
        return "its state is missing there"
    return why_fixed(tick.view, gang.name, as_a_group=True) if cause.urgency == Urgency.DAMPED else None
