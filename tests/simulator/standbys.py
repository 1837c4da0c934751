"""Judges standby copies: each is whole at every moment, never goes back, and the best is the one that is started on."""

import math
from collections.abc import Mapping

from meshctl.model.copies import Copy
from meshctl.model.members import Alive
from meshctl.model.programs import Instance
from meshctl.model.record import Record
from meshctl.sched.placement.replacing import HEARING_LEASES
from tests.fakes.disk import TORN
from tests.simulator.ledger import NO_LOST_STATE, Epoch, require
from tests.simulator.records import OPERATOR, Txn


class StandbyAudit:
    def __init__(self, time, records, ledger) -> None:
        self._time, self._doc, self._ledger = time, records.doc, ledger
        self._copies: dict[tuple[str, str], Copy] = {}  # by member and instance, as they are on the disks
        self._up_since: dict[str, float] = {}
        self._down_since: dict[str, float] = {}
        self._was_restored = False

    def store_is_restored(self) -> None:
        self._was_restored = True

    def finds(self, member: str, found: Mapping[str, tuple[Copy, int]]) -> None:
        """All of a member's standby copies with their contents, after any change there."""
        ledger = self._ledger
        for id in [id for name, id in self._copies if name == member and id not in found]:
            ledger.discarded.add((member, id, self._copies.pop((member, id)).epoch))
        for id, (copy, content) in found.items():
            old, self._copies[member, id] = self._copies.get((member, id)), copy
            which = f"the standby copy of {id} on {member}"
            require(content != TORN, NO_LOST_STATE, f"{which} is torn")
            kept = ledger.standby_copies.setdefault((member, id, copy.epoch), Epoch(member, None, False))
            if old == copy:
                require(content == kept.content, NO_LOST_STATE, f"{which} has changed under its label")
                continue
            self._time.counts["syncs"] += 1
            goes_back = old and old.lineage == copy.lineage and old.rank > copy.rank
            require(not goes_back, NO_LOST_STATE, f"{which} is displaced by an older one")
            instant, program = ledger.instants.get(content), self._doc.programs.get(id.partition(":")[0])
            is_due = instant and program and program.spec.keeps_memory and not self._doc.instances[id].finished(program)
            is_due = is_due and instant.generation >= program.generation  # an earlier run is never resumed
            require(not is_due or instant.is_whole, NO_LOST_STATE, f"{which} has no checkpoint")
            kept.last_write = content

    def __call__(self, txn: Txn, replaced: Mapping[str, Record | None]) -> None:
        for key, old in replaced.items():
            new = txn.writes[key]
            if isinstance(record := new or old, Alive):
                (self._up_since if new else self._down_since)[record.name] = self._time.now
            elif isinstance(old, Instance) and isinstance(new, Instance) and not self._was_restored:
                if (
                    new.epoch > old.epoch
                    and new.holder
                    and not (new.arrived_by or old.recall)
                    and txn.author != OPERATOR
                ):
                    self._check_best(old, new)
                for member in set(new.synced) - set(old.synced):
                    self._check_last(new, member)

    def _check_best(self, old: Instance, new: Instance) -> None:
        """Of the standbys that were there all along, and that the leader had not yet given up waiting for."""
        doc, origin, now = self._doc, new.origin, self._time.now
        lost_at = -math.inf if doc.is_up(old.holder) else self._down_since.get(old.holder, -math.inf)
        if not old.has_state or now - lost_at >= doc.policy.replace_after + HEARING_LEASES * doc.policy.lease:
            return
        chosen = Copy(new.ident, "", origin.lineage, origin.epoch, instant=origin.instant).rank if origin else None
        for member in old.standbys:
            copy = self._copies.get((member, old.ident))
            if copy and copy.lineage == old.lineage and doc.is_up(member) and self._up_since[member] < lost_at:
                self._time.counts["starts on the best standby"] += 1
                text = f"{old.ident} starts on {origin}, though {member} has a newer copy: {copy}"
                require(chosen and chosen >= copy.rank, NO_LOST_STATE, text)

    def _check_last(self, instance: Instance, member: str) -> None:
        ledger, id = self._ledger, instance.ident
        self._time.counts["last syncs"] += 1
        kept = ledger.standby_copies.get((member, id, instance.epoch))
        has_all = kept and ledger.is_as_left(ledger.epochs[id, instance.epoch], kept.content)
        require(has_all, NO_LOST_STATE, f"{member} is said to have the last state of {id}, and has not")
