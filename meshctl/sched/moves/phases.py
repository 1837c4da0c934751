"""The life of a move: its rules, then the table of all that can happen to it. Workers import this too, so no NumPy.

    copying --> handoff --> starting --> done
       |           |           |
       +-> aborted +           +-------> failed

1. The leader begins a move by writing its record, and ends it by deleting the record, with a verdict in the notes.
2. In `copying` the unit runs on the source, while the target checks that it could run there and copies its state.
3. In `handoff` the source stops the unit and seals its state, and the target takes and verifies the last pass. The
   source stays sealed, and the target keeps its copy, for as long as the move's key is in the store.
4. The target's claim is the only commit point. One transaction makes it the holder, and sets the phase to `starting`.
5. Every step is conditional on the move's revision. So of a claim and an abort exactly one wins, and to delete the
   record is safe in any phase, even for a leader that cannot read it.
6. Before the claim any trouble aborts the move, and the source stays the holder. After it the target stays the
   holder, whatever happens. The way back is another move, which is tried once.
7. Each phase has a way out that needs only time, so every move ends.

An event that has no row for a phase changes nothing in that phase.
"""

from enum import Enum, auto
from typing import Literal, NamedTuple

from msgspec.structs import replace

from meshctl.model.moves import Move, Phase

Who = Literal["leader", "target"]


class Event(Enum):
    COPIED = auto()  # the target has a first copy of the whole unit
    VERIFIED = auto()  # the target has the last pass of the whole unit on its disk
    READY = auto()  # the whole unit is ready on the target
    UNREADY = auto()
    PUT_OFF = auto()  # by `can_move`
    SOURCE_FAILED = auto()
    TARGET_FAILED = auto()
    SOURCE_DOWN = auto()
    TARGET_DOWN = auto()
    TARGET_CLOSED = auto()  # it has become busy or was cordoned, or its disk is full or read-only
    TARGET_UNREADABLE = auto()  # one of its records is, so no write can rest on it
    UNIT_GONE = auto()  # a program was removed, or its record cannot be read
    STALLED = auto()  # for `move_timeout`


class Verdict(Enum):
    ABORTED = auto()
    FAILED = auto()
    DONE = auto()


class Transition(NamedTuple):
    phase: Phase
    event: Event
    who: Who  # writes it
    next: Phase | Verdict


# Of several events at once, the earliest row counts.
# fmt: off
TRANSITIONS = (
    Transition("copying",  Event.PUT_OFF,           "leader", Verdict.ABORTED),
    Transition("copying",  Event.SOURCE_FAILED,     "leader", Verdict.ABORTED),
    Transition("copying",  Event.TARGET_FAILED,     "leader", Verdict.ABORTED),
    Transition("copying",  Event.SOURCE_DOWN,       "leader", Verdict.ABORTED),
    Transition("copying",  Event.TARGET_DOWN,       "leader", Verdict.ABORTED),
    Transition("copying",  Event.UNIT_GONE,         "leader", Verdict.ABORTED),
    Transition("copying",  Event.TARGET_CLOSED,     "leader", Verdict.ABORTED),  # cheap: nothing has been stopped
    Transition("copying",  Event.TARGET_UNREADABLE, "leader", Verdict.ABORTED),
    Transition("copying",  Event.COPIED,            "leader", "handoff"),
    Transition("copying",  Event.STALLED,           "leader", Verdict.ABORTED),

    Transition("handoff",  Event.PUT_OFF,           "leader", Verdict.ABORTED),
    Transition("handoff",  Event.SOURCE_FAILED,     "leader", Verdict.ABORTED),
    Transition("handoff",  Event.TARGET_FAILED,     "leader", Verdict.ABORTED),
    Transition("handoff",  Event.SOURCE_DOWN,       "leader", Verdict.ABORTED),
    Transition("handoff",  Event.TARGET_DOWN,       "leader", Verdict.ABORTED),
    Transition("handoff",  Event.UNIT_GONE,         "leader", Verdict.ABORTED),
    Transition("handoff",  Event.VERIFIED,          "target", "starting"),  # the claim
    Transition("handoff",  Event.STALLED,           "leader", Verdict.ABORTED),

    Transition("starting", Event.READY,             "leader", Verdict.DONE),
    Transition("starting", Event.UNREADY,           "leader", Verdict.FAILED),
    Transition("starting", Event.TARGET_DOWN,       "leader", Verdict.FAILED),
    Transition("starting", Event.UNIT_GONE,         "leader", Verdict.FAILED),
    Transition("starting", Event.STALLED,           "leader", Verdict.FAILED),
)
# fmt: on


def transition(move: Move, who: Who, *events: Event) -> Transition | None:
    """The step that these events call for, if it is for `who` to take."""
    return next((row for row in TRANSITIONS if (row.phase, row.who) == (move.phase, who) and row.event in events), None)


def advanced(move: Move, who: Who, event: Event) -> Move:
    """The move in its next phase."""
    row = transition(move, who, event)
    if row is None or isinstance(row.next, Verdict):
        raise AssertionError(f"the {who} has no next phase for {event.name} in phase {move.phase}")
    return replace(move, phase=row.next)
