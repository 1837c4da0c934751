"""Why a candidate would move. That decides how long it waits, and which goes first."""

from enum import IntEnum

LARGE_GAIN = 0.2
# An overfull member scores near zero, and a ratio to that says nothing.
MOST_GAIN_SHOWN = 5.0


class Motive(IntEnum):
    """The most pressing first. The first two wait only for `hold`, and are the only ones for which a job moves."""

    OWNER = 0  # its member is busy
    RELIEF = 1  # its member is crowded, and the gain is large
    PREFER = 2  # it prefers the target
    BALANCE = 3  # the move only evens the mesh out

    @property
    def word(self) -> str:
        return self.name.lower()


def shown(gain: float) -> float:
    return min(gain, MOST_GAIN_SHOWN)


def percent(gain: float) -> str:
    return f"{gain:.0%}" if gain < MOST_GAIN_SHOWN else f"over {MOST_GAIN_SHOWN:.0%}"
