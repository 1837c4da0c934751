"""Judges each transaction as it commits: who became a holder and why, and what the leader began and ended."""

import math
from collections.abc import Mapping

from meshctl.model.leading import CatchUp, Leader, MeshTime, MoveBudget
from meshctl.model.members import Alive, Load, Standing
from meshctl.model.moves import Move
from meshctl.model.notes import Note, PendingNote
from meshctl.model.programs import Instance, Program, ProgramHistory
from meshctl.model.record import Record
from meshctl.sched.members.owner_busy import why_busy
from tests.fakes.disk import EMPTY
from tests.fakes.timeline import Timeline
from tests.simulator.ledger import (
    DATA_PATH,
    MOVES_END,
    NO_LOST_STATE,
    ONE_WRITER,
    REASONS,
    TAKEOVER,
    BeyondThePromise,
    Epoch,
    Ledger,
    require,
)
from tests.simulator.records import OPERATOR, Records, Txn

_ROUNDING_S = 1e-6


def notes_of(txn: Txn) -> list[Note]:
    return txn.notes + [each.note for each in txn.writes.values() if isinstance(each, PendingNote)]


class HolderAudit:
    """Opens and closes the ledger's epochs."""

    def __init__(self, time: Timeline, records: Records, ledger: Ledger) -> None:
        self._time, self._records, self._doc, self._ledger = time, records, records.doc, ledger
        self._highest: dict[str, int] = {}
        self._was_restored = self._caught_up = False
        self._programs: dict[str, Program] = {}  # those that are purged too
        self._down_since: dict[str, float] = {}
        self._declared_at: dict[str, float] = {}  # when each instance was last declared; infinite while it is

    def __call__(self, txn: Txn, replaced: Mapping[str, Record | None]) -> None:
        doc = self._doc
        self._programs |= doc.programs
        self._caught_up |= doc.catch_up.open
        touched: list[Instance] = []
        for key, old in replaced.items():
            new = txn.writes[key]
            record = new or old
            if isinstance(record, Instance):
                self._changed(txn, old if isinstance(old, Instance) else None, doc.instances.get(record.ident))
                touched.append(record)
            elif isinstance(record, Program):
                touched += doc.replicas_of(record.name).values()
            elif isinstance(record, Move):
                touched += [doc.instances[id] for id in record.instances if id in doc.instances]
            elif isinstance(record, Alive):
                self._down_since[record.name] = math.inf if new else self._time.now
        for instance in touched:
            self._follow(instance)

    def store_is_restored(self) -> None:
        self._was_restored, self._caught_up = True, False
        self._down_since = {name: math.inf if self._doc.is_up(name) else 0.0 for name in self._doc.members}

    def _follow(self, instance: Instance) -> None:
        """Keeps up with what would be a cause to stop or fence it."""
        id, program = instance.ident, self._doc.programs.get(instance.program)
        if program is None:
            return
        declared = program.declares(instance.index)
        self._declared_at[id] = math.inf if declared else min(self._declared_at.get(id, math.inf), self._time.now)
        if instance.holder is None:
            return
        epoch, move = self._ledger.epochs[id, instance.epoch], self._doc.move_of.get(id)
        parked = instance.reservation is None and (program.spec.replicas == "all" or self._doc.policy.preempt)
        uncalled = program.spec.lockstep and instance.call is None
        stops = parked or uncalled or not instance.wanted(program) or (move and move.phase == "handoff")
        epoch.may_stop_until = math.inf if stops else min(epoch.may_stop_until, self._records.revision)
        epoch.rested |= uncalled or instance.reservation is None or not instance.wanted(program)
        epoch.rested |= instance.awaits_retry(program)
        epoch.may_be_fenced |= program.spec.fenced
        epoch.generation = program.generation

    def _changed(self, txn: Txn, old: Instance | None, new: Instance | None) -> None:
        if old and new and (old.holder, old.epoch) == (new.holder, new.epoch):
            if new.missing and not old.missing:
                self._check_missing(new)
            if new.erased_through > old.erased_through:
                self._check_erasure(old)
            program = self._doc.programs.get(new.program)
            if old.active and not (new.active or new.missing) and program and not new.wanted(program):
                self._ledger.epochs[new.ident, new.epoch].called_safe = True
            return
        catches_up = self._doc.catch_up.open or CatchUp.key_of() in txn.writes
        if new and catches_up and (given := self._ledger.epochs.get((new.ident, new.epoch))):
            self._time.counts["epochs taken from the disks"] += 1
            require(given.holder == new.holder, ONE_WRITER, f"epoch {new.epoch} of {new.ident} is used twice")
            require(any(note.kind == "recovered" for note in txn.notes), REASONS, f"{new.ident} is found with no note")
            return
        if old and old.holder:
            self._close(txn, old, new)
        if new and new.holder:
            self._open(txn, old, new, new.holder)

    def _check_missing(self, instance: Instance) -> None:
        self._time.counts["states missing"] += 1
        id, holder, origin, ledger = instance.ident, instance.holder or "", instance.origin, self._ledger
        # An origin is chosen from a report, so it may have gone, or been adopted by a later epoch, since.
        epochs = [n for each, n in ledger.epochs if each == id and (origin or instance).epoch <= n <= instance.epoch]
        by_fault = any(ledger.was_mislaid(holder, id, epoch) for epoch in epochs)
        by_fault |= origin is not None and (holder, id, origin.epoch) in ledger.discarded
        require(by_fault, NO_LOST_STATE, f"the state of {id} is missing on {holder}, and no fault took it")

    def _close(self, txn: Txn, old: Instance, new: Instance | None) -> None:
        id, epoch = old.ident, self._ledger.epochs[old.ident, old.epoch]
        claimed = bool(new and new.arrived_by)
        epoch.closed = claimed or self._programs[old.program].spec.exclusive
        epoch.ended_at, epoch.may_stop_until = self._time.now, math.inf
        require(not (epoch.closed and epoch.running), ONE_WRITER, f"{id} is taken from {old.holder}, where it runs")
        if claimed:
            return
        move = self._doc.move_of.get(id)
        require(not move or move.key in txn.writes, MOVES_END, f"{id} has a new holder, but its move goes on")
        kinds = {note.kind for note in notes_of(txn) if note.program == old.program}
        if txn.author == OPERATOR or old.recall:
            self._time.counts["recoveries"] += 1
            require("recovered" in kinds, REASONS, f"{id} is recovered with no note")
        elif not old.has_state and ("unplaced", old.holder) in ((note.kind, note.member) for note in notes_of(txn)):
            self._time.counts["placements taken back"] += 1
            require(epoch.content == EMPTY, NO_LOST_STATE, f"{id} is placed anew, though it has state on {old.holder}")
        elif new and new.holder:
            self._check_replacement(old, epoch)
            require("lost" in kinds, REASONS, f"{id} is replaced with no note")
        else:
            self._check_erasure(old)
            require("removed" in kinds, REASONS, f"{id} is erased with no note")

    def _check_replacement(self, old: Instance, epoch: Epoch) -> None:
        self._time.counts["replacements"] += 1
        id, doc = old.ident, self._doc
        allowed = doc.programs[old.program].spec.on_loss == "replace" or epoch.content == EMPTY
        require(allowed, NO_LOST_STATE, f"{id} is replaced, though it is to wait for {old.holder}")
        reforming = any(group.target and id.startswith(name) for name, group in doc.groups.items())
        require(reforming or not doc.control.paused, TAKEOVER, f"{id} is replaced while the mesh is paused")
        away_s = self._time.now - self._down_since[old.holder or ""]
        lost = old.missing or away_s + _ROUNDING_S >= doc.policy.replace_after
        require(lost, DATA_PATH, f"{id} is replaced, though {old.holder} has not been away for replace_after")

    def _check_erasure(self, old: Instance) -> None:
        self._time.counts["erasures"] += 1
        gone_s = self._time.now - self._declared_at[old.ident]
        due = gone_s + _ROUNDING_S >= self._doc.policy.keep_copies_for
        require(due, NO_LOST_STATE, f"{old.ident} is erased {gone_s:.1f} s after it was removed")
        self._ledger.erased[old.ident] = old.epoch

    def _open(self, txn: Txn, old: Instance | None, new: Instance, holder: str) -> None:
        id, epochs = new.ident, self._ledger.epochs
        given = epochs.get((id, new.epoch))
        if self._was_restored and old is None and given and given.holder == holder:
            return  # the store went back to before this very placement, which goes on with what has come of it
        if self._was_restored and old is None and given and not self._doc.is_up(given.holder) and not self._caught_up:
            raise BeyondThePromise("only a member that is away knows of a placement since the backup")
        require(new.epoch > self._highest.get(id, 0), ONE_WRITER, f"epoch {new.epoch} of {id} is used twice")
        self._highest[id] = new.epoch
        stateless = self._doc.programs[new.program].spec.migrate == "stateless"
        epoch = epochs[id, new.epoch] = Epoch(holder, None, stateless)
        if new.arrived_by and old:
            epoch.parent = epochs[id, old.epoch]
            epoch.done = set(epoch.parent.done)
            return
        require(notes_of(txn), REASONS, f"{id} is placed with no note")
        if new.origin:
            of_standby = self._ledger.standby_copies.get((holder, id, new.origin.epoch))
            epoch.parent = of_standby or epochs.get((id, new.origin.epoch))
            self._time.counts["starts on a standby copy"] += bool(new.origin.instant)
            held = epoch.parent and epoch.parent.holder == holder
            require(held, NO_LOST_STATE, f"{id} is to start on a copy that was never whole on {holder}")


class LeaderAudit:
    def __init__(self, time: Timeline, records: Records, ledger: Ledger) -> None:
        self._time, self._doc, self._ledger = time, records.doc, ledger
        self._starts: list[float] = []
        self._moved_at: dict[tuple[str, str], float] = {}
        self._seen_moves: set[str] = set()
        self._may_be_free: set[str] = set()
        self._note_seq = 0

    def __call__(self, txn: Txn, replaced: Mapping[str, Record | None]) -> None:
        for key, old in replaced.items():
            new = txn.writes[key]
            if isinstance(new, MeshTime):
                self._check_turn(txn, old, new)
            elif isinstance(new, Move) and old is None:
                self._check_start(txn, new)
            elif isinstance(old, Move):
                self._check_step(txn, old, self._doc.moves.get(old.id))
            elif isinstance(new, Standing):
                self._check_latch(old, new)
            elif isinstance(new, Leader):
                self._time.counts["elections"] += 1
            elif (isinstance(new, Load) and not new.person) or (isinstance(old, Alive) and new is None):
                self._may_be_free.add(key.rpartition("/")[2])

    def store_is_restored(self) -> None:
        self._note_seq = self._doc.mesh_time.note_seq

    def _check_turn(self, txn: Txn, old: Record | None, new: MeshTime) -> None:
        leader = self._doc.leader
        require(leader and leader.name == txn.author, TAKEOVER, f"{txn.author} writes as the leader, and is not")
        if isinstance(old, MeshTime) and MeshTime not in self._ledger.garbled:
            require(new.now + _ROUNDING_S >= old.now, TAKEOVER, "mesh time runs back")
        for note in txn.notes:
            self._note_seq += 1
            require(note.seq == self._note_seq and note.text, REASONS, f"note {self._note_seq} is {note}")

    def _check_start(self, txn: Txn, move: Move) -> None:
        doc, at = self._doc, txn.decided_at
        self._time.counts["moves back" if move.returning else "moves"] += 1
        require(move.id not in self._seen_moves, MOVES_END, f"move {move.id} is begun twice")
        self._seen_moves.add(move.id)
        moving = [id for each in doc.moves.values() for id in each.instances]
        require(len(moving) == len(set(moving)), ONE_WRITER, f"move {move.id} takes what is moving already")
        noted = any(note.kind == "move_started" and note.move == move.id for note in txn.notes)
        require(noted and move.why, REASONS, f"move {move.id} begins with no reason")
        require(len(doc.moves) <= doc.policy.max_in_flight, TAKEOVER, f"move {move.id} is one too many in flight")
        programs = [(name, doc.programs[name].lineage) for name in move.programs]
        if not move.forced:
            self._check_restraint(move, at, max(self._moved_at.get(each, -math.inf) for each in programs))
        self._moved_at.update(dict.fromkeys(programs, at))
        if not move.returning:
            require(not why_busy(doc, move.target), TAKEOVER, f"move {move.id} goes to a busy member")
            self._starts.append(at)

    def _check_restraint(self, move: Move, at: float, moved_at: float) -> None:
        self._time.counts["automatic moves"] += 1
        policy = self._doc.policy
        require(not self._doc.control.paused, TAKEOVER, f"move {move.id} begins while the mesh is paused")
        if self._ledger.garbled & {ProgramHistory, MoveBudget, MeshTime}:  # the timers were in these
            return
        require(at - moved_at + _ROUNDING_S >= policy.dwell, TAKEOVER, f"move {move.id} begins within dwell")
        if f"{move.source} is busy" in move.why:  # an owner does not wait for the budget
            return
        self._time.counts["moves for gain"] += 1
        recent = sum(at - start + _ROUNDING_S < 60 for start in self._starts)
        require(recent < policy.moves_per_min, TAKEOVER, f"move {move.id} is over the budget")

    def _check_step(self, txn: Txn, old: Move, new: Move | None) -> None:
        if new:
            step = (old.phase, new.phase)
            require(step in (("copying", "handoff"), ("handoff", "starting")), MOVES_END, f"{old.id} goes {step}")
            self._time.counts["claims" if new.phase == "starting" else "handoffs"] += 1
            return
        verdicts = [n.kind for n in notes_of(txn) if n.move == old.id and n.kind in ("move_done", "move_failed")]
        require(len(verdicts) == 1, MOVES_END, f"move {old.id} ends with the verdicts {verdicts}")
        if verdicts == ["move_done"]:
            self._check_done(old)
        elif old.phase == "starting":
            self._time.counts["failures after the claim"] += 1
            again = old.returning and (after := self._doc.move_of.get(old.instances[0])) and after.returning
            require(not again, MOVES_END, f"move {old.id} went back, and goes back again")
            stays = any(n.move == old.id and n.text.endswith(f"stays on {old.source}") for n in txn.notes)
            require(not stays, MOVES_END, f"move {old.id} is aborted after its claim")
        else:
            self._time.counts[f"aborts in {old.phase}"] += 1

    def _check_done(self, move: Move) -> None:
        self._time.counts["moves done"] += 1
        for id in move.instances:
            instance = self._doc.instances[id]
            replaced_at_once = instance.arrived_by != move.id  # by the same transaction
            epoch = self._ledger.epochs[id, instance.epoch - (replaced_at_once and instance.holder is not None)]
            arrived = epoch.holder == move.target and (epoch.was_ready or epoch.rested)
            require(arrived, MOVES_END, f"move {move.id} is called done, but {id} was never ready on {move.target}")

    def _check_latch(self, old: Record | None, new: Standing) -> None:
        was_busy = isinstance(old, Standing) and old.sensed
        load = self._doc.loads.get(new.name)
        if new.sensed and not was_busy and load and load.person:
            self._may_be_free.discard(new.name)
        elif was_busy and not new.sensed:
            require(new.name in self._may_be_free, TAKEOVER, f"{new.name} is called free, with its owner still there")
