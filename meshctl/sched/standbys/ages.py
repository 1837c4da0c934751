"""How far each standby is behind, as operators are told."""

from typing import NamedTuple

from meshctl.model.copies import Copy
from meshctl.model.document import Document
from meshctl.model.programs import Instance
from meshctl.model.standbys import problem_key
from meshctl.sched.standbys.wishes import wishes_for

# A standby is behind once its copy is older than this many times `sync_every`, and than the least.
BEHIND_AFTER_SYNCS = 3
LEAST_BEHIND_S = 10.0


class Age(NamedTuple):
    member: str
    age_s: float | None  # None: it has no copy
    behind: str | None  # why


def ages_of(doc: Document, instance: Instance, wall: float) -> list[Age]:
    """Former standbys are among them while they have a copy."""
    copies = {name: copy for name, copy in doc.standbys_of(instance.ident).items() if copy.lineage == instance.lineage}
    names = sorted({*instance.standbys, *(copies.keys() & instance.former_standbys)})
    return [_age(doc, instance, name, copies.get(name), wall) for name in names]


def has_all(doc: Document, instance: Instance, member: str) -> bool:
    """Whether the member's standby copy is of the instance's last state."""
    return member in instance.synced and doc.has_standby_copy(instance, member)


def newest_standby(doc: Document, instance: Instance) -> tuple[str, Copy] | None:
    """Of those that are up."""
    copies = sorted(doc.standbys_of(instance.ident).items())
    at_hand = [(name, copy) for name, copy in copies if doc.is_up(name) and copy.lineage == instance.lineage]
    return max(at_hand, key=lambda pair: pair[1].rank, default=None)


def _age(doc: Document, instance: Instance, member: str, copy: Copy | None, wall: float) -> Age:
    if has_all(doc, instance, member):
        return Age(member, 0.0, None)
    age_s = round(max(wall - copy.taken_at, 0), 1) if copy and copy.taken_at else None
    report = doc.reports.get(instance.holder or "")
    problem = report.problems.get(problem_key(instance.ident, member)) if report else None
    allowed_s = max(BEHIND_AFTER_SYNCS * wishes_for(doc, instance.program).sync_every, LEAST_BEHIND_S)
    if not doc.is_up(member):
        return Age(member, age_s, f"{member} is down")
    if age_s is not None and age_s <= allowed_s:
        return Age(member, age_s, None)
    if not doc.is_up(instance.holder):
        return Age(member, age_s, None if copy and copy.is_last else f"{instance.holder} is down")
    if member not in instance.standbys:
        return Age(member, age_s, "it is being replaced")
    slow = None if age_s is None else "a sync takes long, or is put off to spare the program or an owner"
    return Age(member, age_s, problem or slow)
