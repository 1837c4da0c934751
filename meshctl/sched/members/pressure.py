"""CPU pressure without what the mesh's own limits cause.

The kernel counts a task that is held back by its quota as waiting for a core, however many are idle.
"""

from collections.abc import Mapping

from meshctl.model.process import Usage

# The kernel books a hold when it ends, which may be up to one period of the quota later.
_UNBOOKED_S = 0.1


def unthrottled(
    pressure: float | None, before: Mapping[str, Usage], now: Mapping[str, Usage], interval_s: float
) -> float | None:
    held_s = sum(_held_s(before.get(id), usage) for id, usage in now.items() if usage.throttled_s)
    return max(pressure - (held_s + _UNBOOKED_S) / interval_s, 0.0) if pressure and held_s else pressure


def _held_s(before: Usage | None, now: Usage) -> float:
    """The count begins anew with each run."""
    same_run = before.throttled_s if before and before.throttled_s <= now.throttled_s else 0.0
    return now.throttled_s - same_run
