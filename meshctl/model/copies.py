"""Copies of an instance's state on a member's disk."""

from typing import Literal

from meshctl.model.frozen import Frozen

CURRENT = "current"
INCOMING = "incoming"

# Why a data directory takes no new state.
DiskFault = Literal["full", "read-only"]


class Copy(Frozen, frozen=True):
    IDENTITY = ("id", "slot", "lineage", "epoch", "move")
    id: str  # of the instance
    slot: str  # CURRENT, INCOMING, or the name of one that was set aside
    lineage: str
    epoch: int
    move: str | None = None  # that brought it, or is bringing it
    verified: bool = False  # the last pass is complete and synced
    sealed_for: str | None = None  # the move since whose handoff nothing has written to it; and it is synced
    superseded: bool = False  # a later epoch has been seen, so it never runs again unless adopted
    intact: bool = True  # its state directory is there
    sealing: str | None = None  # as `sealed_for`, but not known to be synced, so a power cut may have torn it

    @property
    def seal(self) -> str | None:
        """Synced or not."""
        return self.sealing or self.sealed_for


def aside_slot(copy: Copy) -> str:
    return f"aside-{copy.lineage}-{copy.epoch}"


def slot_path(id: str, slot: str) -> str:
    """Relative to the data directory."""
    return f"instances/{id.replace(':', '/')}/{slot}"


def state_path(data_dir: str, id: str, slot: str = CURRENT) -> str:
    return f"{data_dir}/{slot_path(id, slot)}/state"
