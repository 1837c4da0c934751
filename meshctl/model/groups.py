"""Records about lockstep groups.

    idle --(all ranks are called)--> running --(the calls are withdrawn)--> halting --(all have exited)--> idle

A re-form is in flight while `target` is set. No round begins meanwhile.
"""

from typing import Literal

from meshctl.model.frozen import Frozen
from meshctl.model.record import NamedRecord

# What a pair of members counts as that has not been measured, and one that could not connect.
UNKNOWN_RTT_S = 0.005
UNREACHABLE_RTT_S = 1.0


class Proposal(Frozen, frozen=True):
    members: tuple[str, ...]  # by rank
    why: str
    leaving: tuple[int, ...] = ()  # the ranks that have a cause to change member, other than the score


class Fault(Frozen, frozen=True):
    """The exit that ended a round."""

    rank: int
    exit_code: int | None


class Group(NamedRecord, frozen=True):
    """Times are mesh time."""

    TABLE = "l/group"
    epoch: int = 0
    members: tuple[str, ...] = ()  # by rank, as of that epoch
    rank_epochs: tuple[int, ...] = ()

    phase: Literal["idle", "running", "halting"] = "idle"
    round: int = 0
    generation: int = 0  # of the program, when the round began
    began_at: float = 0.0
    fault: Fault | None = None
    restarts: int = 0  # after a fault, in this generation
    backoff_s: float = 0.0
    retry_at: float = 0.0

    proposal: Proposal | None = None
    target: tuple[str, ...] = ()
    why: str = ""  # of the target
    moved: tuple[int, ...] = ()  # the ranks whose move toward it has been begun


class Survey(NamedRecord, frozen=True):
    """The members among which a group is chosen. They measure their round trips to each other."""

    TABLE = "d/survey"
    members: tuple[str, ...]


class RoundTrips(NamedRecord, frozen=True):
    TABLE = "l/rtt"
    seconds: dict[str, float] = {}  # by peer
