"""The causes of a program's reason that are read as well as written. They are stored, and commands and leaders of
other versions read them too, so their form stays as it is."""

from meshctl.model.programs import Reason

# What a request may wait for that ends by itself, as against what `move --wait` gives up on.
SLOT = "slot"
IN_FLIGHT = "in flight"

_CANDIDATE = "candidate"


def of_candidate(waits_for: str) -> str:
    return f"{_CANDIDATE} {waits_for}"


def is_of_candidate(reason: Reason) -> bool:
    return reason.cause.startswith(_CANDIDATE)


def of_forced_move(obstacle: str, motive: str) -> str:
    """For an operator's request, the motive is its id."""
    return f"{obstacle}/{motive}"


def is_of_request(reason: Reason, id: str) -> bool:
    return reason.cause.endswith(of_forced_move("", id))


def passes_by_itself(reason: Reason, id: str) -> bool:
    return reason.cause in (of_forced_move(SLOT, id), of_forced_move(IN_FLIGHT, id))
