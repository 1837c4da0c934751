"""A fault in the scheduler is logged, and shown in `status`, and ends nothing."""

import logging
import math
import secrets
from collections.abc import Sequence

import trio

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.leading import SchedulerFault

# Not every part of the scheduler runs in every tick.
SHOWN_FOR_S = 60.0
_MAX_TEXT = 300

log = logging.getLogger(__name__)


class Faults:
    def __init__(self, leader: str) -> None:
        self._leader = leader
        self._text: str | None = None
        self._shown_until = -math.inf

    def caught(self, errors: Sequence[Exception]) -> None:
        """One that goes on, or is followed by others, is told at most once in SHOWN_FOR_S."""
        now = trio.current_time()
        if now < self._shown_until:
            return
        texts = [repr(error)[:_MAX_TEXT] for error in errors]
        if texts and self._text not in texts:
            log.error("the scheduler has an internal error", exc_info=errors[0])
        self._text = self._text if self._text in texts else next(iter(texts), None)
        self._shown_until = now + SHOWN_FOR_S if texts else -math.inf

    def edit(self, doc: Document) -> Edit:
        """Brings the record in line; it has nothing to write where that is so."""
        edit, key = Edit(doc), SchedulerFault.key_of()
        if self._text is None:
            return edit.drop(key) if key in doc.entries else edit
        if (fault := SchedulerFault(self._leader, self._text)) == doc.table(SchedulerFault).get(""):
            return edit
        return edit.overwrite(fault).leave_note(secrets.token_hex(8), "warning", fault.text, member=self._leader)
