"""The owner latch: hot for `owner_hold` makes a member busy, cool for as long frees it; in between nothing changes."""

from typing import NamedTuple

from meshctl.model.members import Load
from meshctl.model.policy import Policy

COOL_BELOW = 0.6
GPU_COOL_ABOVE = 1.33
# Guests alone raise pressure, so it counts only beside this much foreign load.
PRESSURE_NEEDS_CORES = 0.25


class Sensed(NamedTuple):
    reason: str | None = None
    by_pressure: bool = False


FREE = Sensed()


def heat(load: Load, cores: float, policy: Policy) -> Sensed:
    if load.person:
        return Sensed("a person is at the machine")
    if load.foreign_cpu > policy.owner_cpu * cores:
        return Sensed(f"other programs use {load.foreign_cpu:.1f} of its {cores:g} cores")
    if load.gpu_share is not None and load.gpu_share < policy.guest_gpu_min:
        return Sensed(f"other programs leave {load.gpu_share:.0%} of its GPU")
    if (pressure := _counted_pressure(load)) > policy.owner_psi:
        return Sensed(f"CPU pressure is {pressure:.0%} while other programs run", by_pressure=True)
    return FREE


def is_cool(load: Load, cores: float, policy: Policy, by_pressure: bool) -> bool:
    return (
        not load.person
        and (load.foreign_cpu < COOL_BELOW * policy.owner_cpu * cores)
        and (load.gpu_share is None or load.gpu_share > GPU_COOL_ABOVE * policy.guest_gpu_min or load.gpu_share >= 1)
        and _counted_pressure(load) < COOL_BELOW * policy.owner_psi
        # Pressure falls as soon as the guests have left, which says nothing about the owner.
        and not (by_pressure and load.foreign_cpu >= PRESSURE_NEEDS_CORES)
    )


def _counted_pressure(load: Load) -> float:
    return (load.psi_cpu or 0.0) if load.foreign_cpu >= PRESSURE_NEEDS_CORES else 0.0


class Latch:
    """The timer of one member."""

    def __init__(self) -> None:
        self._toward_busy = False
        self._since: float | None = None

    def step(self, sensed: Sensed, load: Load, cores: float, policy: Policy, now: float) -> Sensed:
        if sensed.reason is None:
            toward = heat(load, cores, policy)
        else:
            toward = FREE if is_cool(load, cores, policy, sensed.by_pressure) else sensed
        if toward == sensed:
            self._since = None
            return sensed
        if self._since is None or self._toward_busy != (toward is not FREE):
            self._since, self._toward_busy = now, toward is not FREE
        return toward if now - self._since >= policy.owner_hold else sensed
