"""A move must pay for itself: a gain has to last for `hold`, and for as long again as the copy would take."""

import numpy as np

from meshctl.model.policy import Policy
from meshctl.sched.view.member_table import Floats

# About what gigabit Ethernet carries.
ASSUMED_BYTES_PER_S = 100 << 20


def copy_time_s(policy: Policy, state_bytes: Floats) -> Floats:
    """In tenths, so that a few bytes of state do not cost a whole tick."""
    return np.round(state_bytes / min(policy.copy_rate or ASSUMED_BYTES_PER_S, ASSUMED_BYTES_PER_S), 1)


def hold_s(policy: Policy, state_bytes: Floats, source_is_busy: Floats) -> Floats:
    """An owner who wants the machine back does not wait for the copy twice."""
    return policy.hold + copy_time_s(policy, state_bytes) * (1 - source_is_busy)
