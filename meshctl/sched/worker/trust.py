"""With roles, where a program may run and its state may go. Any member can write a placement, a move or a standby,
so this rests only on what an admin, or the program's own user, has written."""

from collections.abc import Iterable

from meshctl.model.document import Document
from meshctl.model.members import Member
from meshctl.model.programs import Bounds, Program
from meshctl.model.roles import OWN_LABELS
from meshctl.sched.standbys.wishes import wishes_for
from meshctl.sched.view.units import anchor_of, unit_of


def labels_of(doc: Document, member: Member) -> dict[str, str]:
    if (grant := doc.grants.get(member.name)) is None:
        return member.labels
    return {key: value for key, value in member.labels.items() if key in OWN_LABELS} | grant.labels


def why_not_move_to(doc: Document, programs: Iterable[str], target: str) -> str | None:
    if not doc.has_roles:
        return None
    labels = _labels(doc, target)
    for name in sorted({each for program in programs for each in unit_of(doc, anchor_of(doc, program))}):
        program = doc.programs.get(name)
        if program is None or program.removed:
            return f"{name} has been removed"
        if labels is None or not _is_within(_bounds_of(doc, program), target, labels):
            return f"the pin or require of {name} rules out {target}, by the labels that an admin gave it"
    return None


def may_stand_by(doc: Document, program: str, member: str) -> bool:
    return not doc.has_roles or _can_stand_by(doc, program, _labels(doc, member))


def why_not_take_from(doc: Document, programs: Iterable[str], source: str) -> str | None:
    """State can decide what a program does, so it comes only from a member that may hold it, or once might."""
    if not doc.has_roles:
        return None
    labels = _labels_ever(doc, source)
    refusals = (why_not_run_on(doc, name, source) for name in programs if not _can_stand_by(doc, name, labels))
    return next(filter(None, refusals), None)


def why_not_run_on(doc: Document, name: str, member: str) -> str | None:
    """Or any member that leads could have an admin's command run on a machine that it was not meant for."""
    if not doc.has_roles:
        return None
    program, labels = doc.programs.get(name), _labels_ever(doc, member)
    every = (_bounds_of(doc, program), *program.former_bounds) if program else ()
    if labels and any(_is_within(bounds, member, labels) for bounds in every):
        return None
    return f"the pin or require of {name} has never allowed {member}, by the labels that an admin gave it"


def _labels(doc: Document, name: str) -> set[str] | None:
    """As "label=value". None if it is no member that an admin has let in."""
    member, grant = doc.members.get(name), doc.grants.get(name)
    if member is None or grant is None or grant.revoked:
        return None
    return {f"{key}={value}" for key, value in (labels_of(doc, member) | {"name": name}).items()}


def _labels_ever(doc: Document, name: str) -> set[str] | None:
    labels = _labels(doc, name)
    return labels and labels.union(doc.grants[name].former_labels)


def _bounds_of(doc: Document, program: Program) -> Bounds:
    """A follower goes with its anchor, whatever its own pin says."""
    is_anchor = anchor_of(doc, program.name) == program.name
    return Bounds.of(program.spec) if is_anchor else Bounds(require=program.spec.require)


def _is_within(bounds: Bounds, member: str, labels: set[str]) -> bool:
    return (not bounds.pin or member in bounds.pin) and labels.issuperset(bounds.require)


def _can_stand_by(doc: Document, program: str, labels: set[str] | None) -> bool:
    wishes = wishes_for(doc, program)
    return labels is not None and wishes.standbys > 0 and labels.issuperset(wishes.require)
