"""The mesh-wide settings. Durations are seconds; sizes are bytes."""

import re
from typing import Annotated, Literal

from meshctl.model.fields import boolean, choice, duration, integer, keyword_or, number
from meshctl.model.frozen import Frozen
from meshctl.model.keys import DURATION, RATE, Key
from meshctl.model.quantities import parse_size

# A field is left out of the store only while it is this very object. So an operator's 0.02 is stored like any other
# value, and 0.1.0, whose default is 0.25, reads it.
_UNSET_MIN_GAIN = 0.02


def _rate(value: object) -> int:
    return parse_size(re.sub(r"(?i)/s\s*$", "", value) if isinstance(value, str) else value)


class Policy(Frozen, frozen=True):
    """A new key goes last. If an older agent would ignore it to ill effect, its `Key` has `needs`."""

    tick: Annotated[float, Key(duration(least=0.01), DURATION)] = 1.0
    min_gain: Annotated[float, Key(number())] = _UNSET_MIN_GAIN
    hold: Annotated[float, Key(duration(), DURATION)] = 10.0
    dwell: Annotated[float, Key(duration(), DURATION)] = 60.0
    moves_per_min: Annotated[int, Key(integer())] = 3
    max_in_flight: Annotated[int, Key(integer(least=1))] = 1
    move_timeout: Annotated[float, Key(duration(least=1), DURATION)] = 90.0
    smoothing: Annotated[float, Key(duration(), DURATION)] = 10.0
    reserve: Annotated[float, Key(number(most=0.99))] = 0.1
    cpu_overcommit: Annotated[float, Key(number(least=0.01))] = 1.0
    mem_overcommit: Annotated[float, Key(number(least=0.01))] = 1.0
    owner_hold: Annotated[float, Key(duration(), DURATION)] = 6.0
    owner_cpu: Annotated[float, Key(number(least=0.001, most=1))] = 0.5
    owner_psi: Annotated[float, Key(number(least=0.001, most=1))] = 0.25
    guest_gpu_min: Annotated[float, Key(number(most=1))] = 0.3
    lease: Annotated[float, Key(duration(), DURATION)] = 4.0
    fence: Annotated[float, Key(duration(), DURATION)] = 3.0
    replace_after: Annotated[float, Key(duration(), DURATION)] = 4.0
    keep_copies_for: Annotated[float, Key(duration(), DURATION)] = 7 * 86400.0
    compact: Annotated[float | None, Key(keyword_or("off", None, duration(least=1)), DURATION, off=True)] = 900.0
    placement: Annotated[Literal["score", "topsis"], Key(choice("score", "topsis"))] = "score"
    copy_rate: Annotated[int, Key(keyword_or("off", 0, _rate), RATE, off=True)] = 0  # of a pre-copy
    move_cost: Annotated[float, Key(number(most=1e6), needs="move_cost")] = 3.0  # as a multiple of `hold`
    preempt: Annotated[bool, Key(boolean, needs="preempt")] = False
    user_priority: Annotated[int, Key(integer(least=-(10**9)))] = 0  # the highest that a user's program can have

    @property
    def sets_min_gain(self) -> bool:
        """Whether an operator has given it, even if as the default."""
        return self.min_gain is not _UNSET_MIN_GAIN
