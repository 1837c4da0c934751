"""Whether each program has the standbys that it asks for, and they keep up."""

from collections.abc import Iterable, Iterator

from meshctl.client.checks.findings import Finding
from meshctl.client.values import InstanceStatus, StandbyStatus
from meshctl.model.document import Document
from meshctl.model.quantities import format_age
from meshctl.sched.standbys.ages import ages_of

_MOST_TOLD = 10


def judge_standbys(doc: Document, wall: float) -> Iterator[Finding]:
    instances = [each for _, each in sorted(doc.instances.items()) if each.standbys or each.standby_shortfall]
    ages = {each.ident: [StandbyStatus(*age) for age in ages_of(doc, each, wall)] for each in instances}
    troubles = [text for each in instances for text in _troubles(each.ident, ages[each.ident], each.standby_shortfall)]
    for text in troubles[:_MOST_TOLD]:
        yield Finding(
            "standbys", "warning", text, "until that is mended, the loss of its member costs more of its state"
        )
    if more := troubles[_MOST_TOLD:]:
        yield Finding("standbys", "warning", f"and {len(more):,} more", "`meshctl status --all` lists them")
    known = [(each.age_s, id, each.member) for id, found in ages.items() for each in found if each.age_s is not None]
    if known and not troubles:
        age_s, id, member = max(known)
        yield Finding(
            "standbys", "ok", f"all keep up; the oldest copy, of {id} on {member}, is {format_age(age_s)} old"
        )


def standby_warnings(id: str, instance: InstanceStatus) -> Iterator[str]:
    return _troubles(id, instance.standbys, instance.standby_shortfall)


def _troubles(id: str, standbys: Iterable[StandbyStatus], shortfall: str | None) -> Iterator[str]:
    if shortfall:
        yield f"{id} has {shortfall}"
    for each in standbys:
        if each.behind:
            age = "has no copy" if each.age_s is None else f"is {format_age(each.age_s)} behind"
            yield f"the standby of {id} on {each.member} {age}: {each.behind}"
