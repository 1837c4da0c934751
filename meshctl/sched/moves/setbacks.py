"""What a failed move is held against. The unit backs off. If the fault was the target's, the unit keeps away from it
for five minutes, and after three failed starts there until its spec changes or the member joins again."""

import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from meshctl.model.codec import encode
from meshctl.model.document import Document
from meshctl.model.members import Member
from meshctl.model.programs import FailedStarts, ProgramHistory
from meshctl.sched.tracker import timers

FAILED_THERE_S = 300.0
MOST_FAILED_STARTS = 3


def failed_lately_on(history: ProgramHistory, now: float) -> dict[str, float]:
    return {member: at for member, at in history.failed_on.items() if now - at < FAILED_THERE_S}


def given_up_on(doc: Document, programs: Sequence[str]) -> list[str]:
    """A unit fails as one, so a change to any of its programs earns all of them another try."""
    members = doc.history_of(programs[0]).failed_starts
    return [member for member in members if failed_starts(doc, programs, member) >= MOST_FAILED_STARTS]


def failed_starts(doc: Document, programs: Sequence[str], member: str) -> int:
    stored = ((name, doc.history_of(name).failed_starts.get(member)) for name in programs)
    return min(old.count if old and old == _counted(doc, name, member, old.count) else 0 for name, old in stored)


def after_failure(doc: Document, program: str, now: float, blamed: str | None, starts: int = 0) -> ProgramHistory:
    """`starts`: how often the unit has now failed to start on the member that is blamed."""
    history = doc.history_of(program)
    failed_on = failed_lately_on(history, now) | ({blamed: now} if blamed else {})
    counts = {member: old for member, old in history.failed_starts.items() if member in doc.members}
    if blamed and starts:
        counts[blamed] = _counted(doc, program, blamed, starts)
    until = timers.backoff_after_setback(history, now)
    return replace(
        history, setbacks=history.setbacks + 1, backoff_until=until, failed_on=failed_on, failed_starts=counts
    )


def after_success(history: ProgramHistory, member: str) -> ProgramHistory:
    counts = {other: old for other, old in history.failed_starts.items() if other != member}
    return replace(history, setbacks=0, backoff_until=None, failed_starts=counts)


def _counted(doc: Document, program: str, member: str, count: int) -> FailedStarts:
    checksum = zlib.crc32(encode(doc.programs[program].spec)) if program in doc.programs else 0
    return FailedStarts(count, doc.revision_of(Member.key_of(member)), checksum)
