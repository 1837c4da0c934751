"""A standby's records and the copies that are to go, kept up to date by the change. It may have thousands."""

from collections.abc import Container, Iterable, Mapping
from itertools import islice

from meshctl.model.change import Change
from meshctl.model.copies import Copy
from meshctl.model.document import Document
from meshctl.model.leading import CatchUp
from meshctl.model.members import Alive, Member
from meshctl.model.moves import Move
from meshctl.model.programs import Erasure, Instance
from meshctl.model.standbys import Standby
from meshctl.sched.standbys.keeping import fate_of, is_named, record_of
from meshctl.sched.worker.inventory import Queue

RECORDS_A_WRITE = 100


class Listing:
    def __init__(self, member: str) -> None:
        self.records: dict[str, Standby] = {}  # as the store should have them
        self.unlisted: Queue = {}  # their records differ from the store's
        self.to_clear: Queue = {}
        self.touched: Queue = {}
        self._member = member
        self._known: set[str] = set()  # it is named as their standby, or has something of them

    def touch(self, ids: Iterable[str]) -> None:
        self.touched |= dict.fromkeys(ids)

    def follow(self, doc: Document, change: Change, undo: Change) -> None:
        """For a change that has been applied to the document."""
        record = change.record or undo.record
        if isinstance(record, Instance) and (record.ident in self._known or is_named(record, self._member)):
            self.touched[record.ident] = None
        elif not self._known:
            return
        elif undo.error or isinstance(record, CatchUp):
            self.touch(sorted(self._known))
        elif isinstance(record, Alive | Member):
            self.touch(sorted(self._known & doc.held_by(record.name).keys()))
        elif isinstance(record, Move | Erasure):
            self.touch(
                sorted(self._known.intersection(record.instances if isinstance(record, Move) else [record.instance]))
            )

    def refresh(self, doc: Document, on_disk: Mapping[str, Copy | None], syncing: Container[str]) -> None:
        """`on_disk` has None for an instance of which there is no whole copy, but something else."""
        touched, self.touched = self.touched, {}
        for id in touched:
            copy, is_here = on_disk.get(id), id in on_disk
            (self._known.add if is_here or is_named(doc.instances.get(id), self._member) else self._known.discard)(id)
            if is_here and fate_of(doc, self._member, id, copy):
                self.to_clear[id] = None
            if (record := record_of(doc, self._member, id, copy, is_syncing=id in syncing)) == self.records.get(id):
                continue
            self.unlisted[id] = None
            if record:
                self.records[id] = record
            else:
                del self.records[id]

    def compare(self, stored: Iterable[Standby]) -> None:
        """At the start of a session, with the records that the store has."""
        found = {each.id: each for each in stored}
        self.unlisted = {id: None for id in sorted({*found, *self.records}) if found.get(id) != self.records.get(id)}

    def next_batch(self) -> dict[str, Standby | None]:
        return {id: self.records.get(id) for id in islice(self.unlisted, RECORDS_A_WRITE)}

    def listed(self, written: Mapping[str, Standby | None]) -> None:
        for id, record in written.items():
            self.unlisted.pop(id, None)
            if record != self.records.get(id):  # to the back, so that it keeps no other from its turn
                self.unlisted[id] = None
