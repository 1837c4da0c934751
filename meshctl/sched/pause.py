"""The pause: who began it and why, and its end.

An operator gives a duration. The leader turns it into mesh time, which a takeover carries on, and resumes at that time.
"""

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput
from meshctl.model.fields import at, duration, text
from meshctl.model.leading import Control, Pause, PauseTimer
from meshctl.model.notes import ANYONE
from meshctl.model.quantities import format_duration

MAX_REASON_CHARACTERS = 500


def pause_of(doc: Document) -> Pause | None:
    """The record counts only if written with `Control`, as 0.1.0 resumes and pauses again without touching it."""
    if not doc.control.paused:
        return None
    pause = doc.table(Pause).get("")
    return pause if pause and doc.revision_of(pause.key) == doc.revision_of(Control.key_of()) else Pause()


def left_s(control: Control, now: float) -> float | None:
    return control.pause_for if control.pause_until is None else max(control.pause_until - now, 0.0)


def rewrite_control(doc: Document, control: Control) -> Edit:
    """For a change that leaves the pause as it is."""
    edit, pause = Edit(doc).put(control), pause_of(doc)
    return edit.overwrite(pause) if pause and pause.by else edit


def checked(for_s: object, reason: object) -> tuple[float | None, str | None]:
    with at("--for"):
        seconds = None if for_s is None else duration(least=0.001)(for_s)
    with at("--reason"):
        words = "" if reason is None else text(reason).strip()
        if len(words) > MAX_REASON_CHARACTERS:
            raise BadInput(f"it is longer than the limit of {MAX_REASON_CHARACTERS} characters")
    return seconds, words or None


def begin(doc: Document, id: str, by: str = ANYONE, for_s: float | None = None, reason: str | None = None) -> Edit:
    """Takes the place of a pause that is on, unless it has nothing to add to that."""
    old = pause_of(doc)
    if old and for_s is None and doc.control.pause_for is None and reason in (None, old.reason):
        return Edit(doc).expect(Control.key_of())
    edit = Edit(doc).put(replace(doc.control, paused=True, pause_for=for_s, pause_until=None))
    terms = (f" for {format_duration(for_s)}" if for_s else "") + (f" ({reason})" if reason else "")
    said = f"{by} paused the mesh{terms}: it starts no moves by itself"
    return edit.overwrite(Pause(by, reason)).leave_note(id, "paused", said)


def resume(doc: Document, id: str, by: str = ANYONE) -> Edit:
    if not doc.control.paused:
        return Edit(doc).expect(Control.key_of())
    return _ended(doc).leave_note(id, "resumed", f"{by} resumed the mesh")


def keep_time(doc: Document, now: float) -> Edit | None:
    """The leader's part."""
    control, pause = doc.control, pause_of(doc)
    if pause is None or control.pause_for is None:
        return None
    if control.pause_until is None:
        until = now + control.pause_for
        return _timed(doc, until) if control.roles else rewrite_control(doc, replace(control, pause_until=until))
    if now < control.pause_until:
        return None
    said = f"the mesh resumes: the pause of {format_duration(control.pause_for)} by {pause.by or ANYONE} is over"
    return (_timed(doc, None) if control.roles else _ended(doc)).note("resumed", said)


def _timed(doc: Document, until: float | None) -> Edit:
    return Edit(doc).put(PauseTimer(doc.revision_of(Control.key_of()), until)).expect(Control.key_of())


def _ended(doc: Document) -> Edit:
    return Edit(doc).put(replace(doc.control, paused=False, pause_for=None, pause_until=None)).drop(Pause.key_of())
