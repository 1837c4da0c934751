"""Copies of an instance's state on a member's disk."""

from typing import Literal

from meshctl.model.frozen import Frozen

CURRENT = "current"
INCOMING = "incoming"
STANDBY = "standby"

# Orders the syncs of an epoch, through restarts and restores: the floor of epochs, a revision, and the holder's uptime.
Instant = tuple[int, int, float]

# Why a data directory takes no new state.
DiskFault = Literal["full", "read-only"]


class Copy(Frozen, frozen=True):
    IDENTITY = ("id", "slot", "lineage", "epoch", "move")
    id: str  # of the instance
    slot: str  # CURRENT, INCOMING, STANDBY, or the name of one that was set aside
    lineage: str
    epoch: int
    move: str | None = None  # that brought it, or is bringing it
    verified: bool = False  # the last pass is complete and synced
    sealed_for: str | None = None  # the move since whose handoff nothing has written to it; and it is synced
    superseded: bool = False  # a later epoch has been seen, so it never runs again unless adopted
    intact: bool = True  # its state directory is there
    sealing: str | None = None  # as `sealed_for`, but not known to be synced, so a power cut may have torn it
    instant: Instant | None = None  # of a standby's
    taken_at: float | None = None  # by its member's wall clock, and so only to be shown; of a standby's or a sealed one
    is_last: bool = False  # a standby's, taken when the program had stopped

    @property
    def rank(self) -> tuple[int, bool, Instant]:
        """The newest is the greatest. A holder's own copy has all of its epoch."""
        return self.epoch, self.instant is None, self.instant or (0, 0, 0.0)

    @property
    def seal(self) -> str | None:
        """Synced or not."""
        return self.sealing or self.sealed_for


def aside_slot(copy: Copy) -> str:
    return f"aside-{copy.lineage}-{copy.epoch}"


def slot_path(id: str, slot: str) -> str:
    """Relative to the data directory."""
    return f"instances/{id.replace(':', '/')}/{slot}"


def standby_path(data_dir: str, id: str) -> str:
    return f"{data_dir}/standbys/{id.replace(':', '/')}"


def state_path(data_dir: str, id: str, slot: str = CURRENT) -> str:
    return f"{data_dir}/{slot_path(id, slot)}/state"
