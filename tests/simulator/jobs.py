"""Judges what is particular to jobs: a second try, the limit of an array, preemption, and setups."""

from collections.abc import Mapping

from meshctl.model.process import Launch
from meshctl.model.programs import Instance
from meshctl.model.record import Record
from tests.fakes.disk import FakeDisk
from tests.fakes.timeline import Timeline
from tests.simulator.ledger import DATA_PATH, REASONS, require
from tests.simulator.records import Records, Txn

AS_DECLARED = "a job runs only as declared"


class JobAudit:
    def __init__(self, time: Timeline, records: Records) -> None:
        self._time, self._doc = time, records.doc
        self._failed: set[tuple[str, int, int]] = set()  # by instance, epoch and generation

    def __call__(self, txn: Txn, replaced: Mapping[str, Record | None]) -> None:
        for key, old in replaced.items():
            if isinstance(new := txn.writes[key], Instance) and new.program in self._doc.programs:
                self._changed(txn, old if isinstance(old, Instance) else None, new)

    def starts(self, member: str, launch: Launch, disk: FakeDisk) -> None:
        has_failed = (launch.id, launch.epoch, launch.generation) in self._failed
        require(not has_failed, AS_DECLARED, f"{launch.id} starts again on {member}, where it has failed")
        if "keeper.setup" in launch.needs:
            self._time.counts["starts after a setup"] += 1
            is_done = launch.setup_dir and disk.read_mark(launch.setup_dir.replace("/made", "/done"))
            require(is_done, AS_DECLARED, f"{launch.id} starts on {member} before its setup is done")

    def _changed(self, txn: Txn, old: Instance | None, new: Instance) -> None:
        program = self._doc.programs[new.program]
        if new.failure and new.failure != (old and old.failure):
            self._time.counts["quick failures"] += 1
            again = old and old.failure and old.failure.result.generation == new.failure.result.generation
            require(not again, AS_DECLARED, f"{new.ident} is to be tried on a third member")
            self._failed.add((new.ident, new.failure.epoch, new.failure.result.generation))
        if old and new.arrived_by and new.epoch != old.epoch and old.awaits_retry(program):
            self._time.counts["tries on another member"] += 1
        if new.in_use and not (old and old.in_use) and program.spec.at_once:
            self._time.counts["tasks started"] += 1
            tasks = self._doc.arrays[program.array or ""].values()
            started = [each for task in tasks for each in self._doc.replicas_of(task.name).values() if each.in_use]
            require(len(started) <= program.spec.at_once, AS_DECLARED, f"{new.ident} is one task too many")
        is_unbooked = old and old.reservation and not new.reservation and old.epoch == new.epoch and new.active
        if is_unbooked and program.spec.replicas != "all":
            self._check_preemption(txn, new)

    def _check_preemption(self, txn: Txn, victim: Instance) -> None:
        self._time.counts["preemptions"] += 1
        doc, spec = self._doc, self._doc.programs[victim.program].spec
        outranked = any(each.spec.priority > spec.priority and not each.stopped for each in doc.programs.values())
        allowed = doc.policy.preempt and not doc.control.paused and spec.kind == "job" and outranked
        require(allowed, DATA_PATH, f"{victim.ident} loses its booking, though nothing may preempt it")
        noted = any((note.kind, note.program) == ("preempted", victim.program) for note in txn.notes)
        require(noted, REASONS, f"{victim.ident} is preempted with no note")
