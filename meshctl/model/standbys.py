"""What members say of standby copies."""

from typing import NamedTuple

from meshctl.model.copies import Copy
from meshctl.model.record import Record

# Begins the key of a problem in a holder's report that is a standby's, and no instance's.
UNSYNCED = "standby "
# How long a member that is shut down goes on syncing, once its programs have stopped.
LAST_SYNCS_S = 30.0


class State(NamedTuple):
    """What a sync is of."""

    id: str
    lineage: str
    epoch: int


class Standby(Record, frozen=True):
    """It is no part of the member's report, as it changes with each sync."""

    TABLE = "l/standby"
    member: str
    id: str  # of the instance
    copy: Copy | None = None
    loss: int = 0  # names the loss of the holder that it has seen; it takes no further sync, so `copy` is final

    @property
    def ident(self) -> str:
        return f"{self.member}@{self.id}"

    @classmethod
    def span_of(cls, member: str) -> tuple[str, str]:
        return cls.key_of(f"{member}@"), cls.key_of(f"{member}A")


def problem_key(id: str, standby: str) -> str:
    return f"{UNSYNCED}{id} {standby}"
