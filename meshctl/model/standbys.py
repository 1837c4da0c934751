"""What members say of standby copies."""

from typing import NamedTuple

from meshctl.model.copies import Copy
from meshctl.model.record import RecordOfCopies

# Begins the key of a problem in a holder's report that is a standby's, and no instance's.
UNSYNCED = "standby "
# How long a member that is shut down goes on syncing, once its programs have stopped.
LAST_SYNCS_S = 30.0


class State(NamedTuple):
    """What a sync is of."""

    id: str
    lineage: str
    epoch: int


class Standby(RecordOfCopies, frozen=True):
    """It is no part of the member's report, as it changes with each sync."""

    TABLE = "l/standby"
    copy: Copy | None = None
    loss: int = 0  # names the loss of the holder that it has seen; it takes no further sync, so `copy` is final


def problem_key(id: str, standby: str) -> str:
    return f"{UNSYNCED}{id} {standby}"
