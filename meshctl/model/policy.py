"""The mesh-wide settings. Durations are seconds; sizes are bytes."""

from typing import Literal

from meshctl.model.frozen import Frozen


class Policy(Frozen, frozen=True):
    tick: float = 1.0
    min_gain: float = 0.25
    hold: float = 10.0
    dwell: float = 60.0
    moves_per_min: int = 3
    max_in_flight: int = 1
    move_timeout: float = 90.0
    smoothing: float = 10.0
    reserve: float = 0.1
    cpu_overcommit: float = 1.0
    mem_overcommit: float = 1.0
    owner_hold: float = 6.0
    owner_cpu: float = 0.5
    owner_psi: float = 0.25
    guest_gpu_min: float = 0.3
    lease: float = 4.0
    fence: float = 3.0
    replace_after: float = 4.0
    keep_copies_for: float = 7 * 86400.0
    compact: float | None = 900.0  # None: off
    placement: Literal["score", "topsis"] = "score"
    copy_rate: int = 0  # bytes a second for a pre-copy; 0: no limit
