"""Standbys, as the leader sees them. A sync takes no time here, so a standby that can be reached has all."""

from collections.abc import Iterable

from meshctl.model.copies import STANDBY, Copy
from meshctl.model.edit import Edit
from meshctl.model.members import Report
from meshctl.model.standbys import Standby, State
from meshctl.sched.standbys.keeping import fate_of, record_of, why_not_sync
from meshctl.sim.ledger import Ledger


class Standbys:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._doc = ledger, ledger.doc
        self._pairs: set[tuple[str, str]] = set()  # of a member, and an instance that it has stood by for

    def act(self, now: float, changed: Iterable[str]) -> bool:
        """Returns whether it wrote something."""
        doc = self._doc
        self._pairs |= {(name, id) for id in changed if id in doc.instances for name in doc.instances[id].standbys}
        wrote = [self._tend(member, id, now) for member, id in sorted(self._pairs) if doc.is_up(member)]
        return any(wrote)

    def _tend(self, member: str, id: str, now: float) -> bool:
        doc, instance = self._doc, self._doc.instances.get(id)
        copy = doc.standbys_of(id).get(member)
        if instance and instance.has_state and not doc.has_standby_copy(instance, member):
            state = State(id, instance.lineage, instance.epoch)
            if not why_not_sync(doc, member, instance.holder, [state]):
                copy = Copy(id, STANDBY, instance.lineage, instance.epoch, instant=(0, 0, now))
        record = record_of(doc, member, id, None if fate_of(doc, member, id, copy) else copy, is_syncing=False)
        if record == doc.table(Standby).get(Standby(member, id).ident):
            return False
        if record:
            self._ledger.put(record, doc.reports.get(member, Report(member)))
        else:
            self._ledger.commit(Edit(doc).delete(Standby(member, id).key))
        return True
