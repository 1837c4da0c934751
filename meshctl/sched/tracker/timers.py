"""What holds a move back: hold, dwell, back-off and the budget. Times are mesh time.

`sched status` reads these too, so NumPy is not imported here. What takes a `Figure` works on one number or an array.
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.leading import MoveBudget
from meshctl.model.policy import Policy
from meshctl.model.programs import ProgramHistory

if TYPE_CHECKING:
    from meshctl.sched.view.member_table import Floats

Figure = TypeVar("Figure", float, "Floats")

ASSUMED_BYTES_PER_S = 100 << 20  # about what gigabit Ethernet carries
FIRST_BACKOFF_S = 15.0
MAX_BACKOFF_S = 600.0
CALLED_OFF_BACKOFF_S = 2.0
BUDGET_WINDOW_S = 60.0
RETURN_AFTER_COSTS = 3


# Hold: a gain has to last, and unless it is relief, until the move has paid for itself.


def copy_time_s(policy: Policy, state_bytes: Figure) -> Figure:
    """In tenths, so that a few bytes of state do not cost a whole tick."""
    return (state_bytes / min(policy.copy_rate or ASSUMED_BYTES_PER_S, ASSUMED_BYTES_PER_S) * 10 + 0.5) // 1 / 10


def hold_s(policy: Policy, state_bytes: Figure, source_is_busy: Figure) -> Figure:
    """An owner who wants the machine back does not wait for the copy twice."""
    return policy.hold + copy_time_s(policy, state_bytes) * (1 - source_is_busy)


def moves_cost(policy: Policy) -> bool:
    return policy.move_cost * policy.hold > 0


def cost_of_move(policy: Policy, state_bytes: Figure) -> Figure:
    """What a candidate must collect, in benefit x seconds."""
    return (policy.move_cost * policy.hold + copy_time_s(policy, state_bytes)) * moves_cost(policy)


def return_after_s(policy: Policy) -> float:
    """A move to a preferred member has paid by then, however small the unit."""
    return RETURN_AFTER_COSTS * policy.move_cost * policy.hold


def likely_at(since: Figure, hold_until: Figure) -> Figure:
    """From when a move is likely: a gain tends to last for as long again as it has lasted."""
    return (since + hold_until) / 2


def group_hold_until(policy: Policy, since: float) -> float:
    return since + policy.hold


# Dwell: a unit that has moved stays for a while.


def last_moved_at(doc: Document, programs: Iterable[str]) -> float:
    """When any of them last began a move."""
    times = [at for name in programs if (history := doc.histories.get(name)) and (at := history.moved_at) is not None]
    return max(times) if times else -math.inf


def dwell_until(policy: Policy, moved_at: Figure) -> Figure:
    return moved_at + policy.dwell


def dwells(doc: Document, programs: Iterable[str], now: float) -> bool:
    return dwell_until(doc.policy, last_moved_at(doc, programs)) > now


# Back-off: a move that did not succeed is not tried again at once.


def backoff_until(doc: Document, programs: Iterable[str]) -> float:
    times = [history.backoff_until or 0.0 for name in programs if (history := doc.histories.get(name))]
    return max(times) if times else 0.0


def backs_off(doc: Document, programs: Iterable[str], now: float) -> bool:
    return backoff_until(doc, programs) > now


def backoff_after_setback(history: ProgramHistory, now: float) -> float:
    """Each setback in a row doubles it."""
    return now + min(FIRST_BACKOFF_S * 2.0 ** min(history.setbacks, 10), MAX_BACKOFF_S)


def backoff_after_call_off(history: ProgramHistory, now: float) -> float:
    """For a group whose re-form is called off."""
    return max(history.backoff_until or 0, now + CALLED_OFF_BACKOFF_S)


# The budget: the mesh begins only so many moves a minute.


def recent_starts(doc: Document, now: float) -> list[float]:
    return sorted(at for at in doc.budget.starts if now - at < BUDGET_WINDOW_S)


def budget_is_spent(doc: Document, now: float) -> bool:
    limit = doc.policy.moves_per_min
    return len(doc.budget.starts) >= limit and len(recent_starts(doc, now)) >= limit


def owners_skip_budget(policy: Policy) -> bool:
    """Guests leave a busy member whatever has been spent. A budget of 0 turns all automatic moves off."""
    return policy.moves_per_min > 0


def budget_wait_s(doc: Document, now: float) -> float | None:
    """Until the budget allows another move. None if it allows none at all."""
    if not budget_is_spent(doc, now):
        return 0.0
    limit = doc.policy.moves_per_min
    return recent_starts(doc, now)[-limit] + BUDGET_WINDOW_S - now if limit else None


def budget_after_start(doc: Document, now: float) -> MoveBudget:
    starts = (*recent_starts(doc, now), now)[-max(doc.policy.moves_per_min, 1) :]
    return replace(doc.budget, starts=starts, moves=doc.budget.moves + 1)
