"""What a candidate waits for and for how long, in words. The notes, `sched status` and `explain` all use these."""

import math

from meshctl.model.document import Document
from meshctl.model.leading import Candidate
from meshctl.model.quantities import format_duration
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.motives import Motive, percent

_DAY_S = 86400


def wait_s(doc: Document, candidate: Candidate, now: float) -> float | None:
    """The least time until it moves, if its gain stays as it is. None while only an operator can end the wait."""
    skips = candidate.motive == Motive.OWNER.word and timers.owners_skip_budget(doc.policy)
    for_budget = 0.0 if skips else timers.budget_wait_s(doc, now)
    if for_budget is None or doc.control.paused:
        return None
    until = max(candidate.hold_until, candidate.dwell_until, candidate.backoff_until)
    return round(max(until - now, for_budget), 1)


def describe_wait(doc: Document, candidate: Candidate, now: float) -> str:
    """Follows the unit's name."""
    return f"{_aim(candidate)}; {_obstacle(doc, candidate, now)}"


def time_left(seconds: float) -> str:
    """A long wait is an estimate, so it is given less exactly."""
    if seconds > _DAY_S:
        return "over 1d"
    step = 60 if seconds > 600 else 1
    return format_duration(math.ceil(round(seconds, 1) / step) * step if seconds > 60 else round(max(seconds, 0), 1))


def _aim(candidate: Candidate) -> str:
    if candidate.motive == Motive.PREFER.word:
        return f"would move to {candidate.target}, which it prefers"
    if candidate.gain <= 0:
        return f"would leave {candidate.source} for {candidate.target}"
    return f"would gain {percent(candidate.gain)} on {candidate.target}"


def _obstacle(doc: Document, candidate: Candidate, now: float) -> str:
    policy = doc.policy
    match candidate.waits_for:
        case "hold":
            pays = candidate.motive == Motive.BALANCE.word and timers.moves_cost(policy)
            text = f"it moves if that holds for {time_left(candidate.hold_until - now)}"
            return f"{text}, until the move has paid for itself" if pays else text
        case "dwell":
            return f"it moved recently, and dwells for another {time_left(candidate.dwell_until - now)}"
        case "backoff":
            return f"its last move did not succeed, so it backs off for {time_left(candidate.backoff_until - now)}"
        case "pause":
            return "it would move now, but the mesh is paused"
        case "budget":
            spent_for = f" for another {time_left(left)}" if (left := timers.budget_wait_s(doc, now)) else ""
            return f"the budget is spent{spent_for} (moves_per_min is {policy.moves_per_min})"
        case "slot":
            return f"it waits for a free slot (max_in_flight is {policy.max_in_flight})"
    return "it waits for the next tick"
