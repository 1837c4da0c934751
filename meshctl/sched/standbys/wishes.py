"""What a unit asks of its standbys. It is synced as a whole, so any of its programs may say."""

from collections.abc import Iterable
from typing import NamedTuple

from meshctl.model.document import Document
from meshctl.model.roles import OWN_LABELS
from meshctl.sched.view.units import anchor_of, unit_of

_NO_GUARD = (*OWN_LABELS, "name")


class Wishes(NamedTuple):
    programs: tuple[str, ...]  # those with state
    standbys: int
    sync_every: float
    require: tuple[str, ...]
    users: frozenset[str | None]  # whose files a standby must take
    is_optional: bool


def wishes_of(doc: Document, unit: Iterable[str]) -> Wishes:
    specs = {name: doc.programs[name].spec for name in unit if name in doc.programs}
    asking = [spec for spec in specs.values() if spec.standbys] or list(specs.values())
    require = {term for spec in asking for term in spec.standby_require}
    if not require and doc.has_roles:  # `require` then also keeps the state from other members
        require = {term for spec in specs.values() for term in spec.require if term.partition("=")[0] not in _NO_GUARD}
    return Wishes(
        tuple(name for name, spec in specs.items() if spec.migrate != "stateless"),
        max((spec.standbys for spec in asking), default=0),
        min((spec.sync_every for spec in asking), default=0.0),
        tuple(sorted(require)),
        frozenset(spec.user for spec in specs.values()),
        all(spec.standby_is_optional for spec in asking),
    )


def wishes_for(doc: Document, program: str) -> Wishes:
    return wishes_of(doc, unit_of(doc, anchor_of(doc, program)))
