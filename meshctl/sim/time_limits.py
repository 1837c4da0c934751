"""Simulated jobs run until they are stopped, or until their `time_limit`."""

import math
from collections.abc import Iterator

from meshctl.model.programs import Program


class TimeLimits:
    def __init__(self) -> None:
        self._left_s: dict[tuple[str, int], float] = {}  # by instance and generation, while it does not run
        self._ends_at: dict[str, tuple[int, float]] = {}  # by instance, while it does

    def has_run_out(self, id: str, program: Program, now: float, *, runs: bool) -> bool:
        """Is told whenever the instance may have started or stopped."""
        if id in self._ends_at:
            generation, at = self._ends_at.pop(id)
            self._left_s[id, generation] = at - now
        left_s = self._left_s.get((id, program.generation), program.spec.time_limit)
        if left_s is not None and left_s > 0 and runs:
            self._ends_at[id] = program.generation, round(now + left_s, 6)
        return left_s is not None and left_s <= 0

    def due(self, now: float) -> Iterator[str]:
        return (id for id, (_, at) in self._ends_at.items() if at <= now)

    def next_due(self, now: float) -> float:
        return min((at for _, at in self._ends_at.values() if at > now), default=math.inf)
