"""Every operator's change leaves one `command` note, which says who made it and commits with it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.groups import Group
from meshctl.model.members import Marks, Member, OwnerClaim, Site
from meshctl.model.moves import Request
from meshctl.model.notes import MAX_CHARACTERS, MAX_PROGRAMS, Note, PendingNote, command_text
from meshctl.model.programs import Instance, Program
from meshctl.model.quantities import format_duration


class Signature(NamedTuple):
    by: str
    words: str  # the command, much as it is typed; never a value of `env`
    id: str  # a fresh random token


def signed(edit: Edit, signature: Signature) -> Edit:
    sign([edit], signature)
    return edit


def sign(edits: Sequence[Edit], signature: Signature) -> None:
    """The note goes with a command's first edit, and speaks for all. A command that changes nothing gets none."""
    if not edits or not edits[0]:
        return
    edit, by = edits[0], _storable(signature.by)
    for record in list(edit.writes.values()):
        if isinstance(record, PendingNote):
            edit.overwrite(replace(record, note=replace(record.note, by=by)))
    note = Note("command", _storable(command_text(by, signature.words)), by=by)
    # The notes of one transaction are published in the order of their ids, and the cause belongs first.
    edit.overwrite(PendingNote(f"0-{signature.id}", _about(note, edits)))


def for_words(for_s: float | None) -> str:
    return "" if for_s is None else f" --for {format_duration(for_s)}"


def owner_words(member: str, claim: OwnerClaim | None) -> str:
    return f"owner busy --member {member}{for_words(claim.for_s)}" if claim else f"owner auto --member {member}"


def _storable(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}..."


def _about(note: Note, edits: Iterable[Edit]) -> Note:
    """Names the programs and the member that the edits write to, so that `notes --program` and `--member` find it."""
    programs: dict[str, None] = {}
    for edit in edits:
        for record in edit.records():
            match record:
                case Program(name=name) | Group(name=name):
                    programs[name] = None
                case Instance(program=name, holder=holder):
                    programs[name] = None
                    note = replace(note, member=holder)
                case Request(instance=id, target=target):
                    instance = edit.doc.instances[id]
                    programs[instance.program] = None
                    note = replace(note, member=target, source=instance.holder)
                case Marks(name=name) | Member(name=name) | Site(name=name):
                    note = replace(note, member=name)
    names = tuple(programs)[:MAX_PROGRAMS]
    return replace(note, program=names[0]) if len(names) == 1 else replace(note, programs=names)
