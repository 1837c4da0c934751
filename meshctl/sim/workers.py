"""The members' agents, reduced to what the leader can see of them: acknowledgements, outcomes, claims and copies."""

import math
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from meshctl.model.copies import CURRENT, Copy
from meshctl.model.edit import Edit
from meshctl.model.groups import UNKNOWN_RTT_S, Group, RoundTrips, Survey
from meshctl.model.members import Alive, Marks, Report, Standing, Use
from meshctl.model.moves import Move, Outcome, Stage
from meshctl.model.programs import Instance, Program, Result, program_of
from meshctl.sched.members.owner_busy import reaction_of
from meshctl.sched.moves.phases import Event, advanced
from meshctl.sched.worker.acknowledge import should_run, wanted_fence
from meshctl.sched.worker.surveyed import peers_to_measure
from meshctl.sim.ledger import Ledger
from meshctl.sim.machine import Machine
from meshctl.sim.script import MemberEvent, Scenario
from meshctl.sim.standbys import Standbys
from meshctl.sim.time_limits import TimeLimits

# So that time passes even where moves are said to take none.
_SHORTEST_MOVE_S = 0.001
# A process that runs has some memory; none means stopped.
_LEAST_RESIDENT = 1 << 20
_MASTER_PORT = 29500


class Workers:
    def __init__(self, scenario: Scenario, ledger: Ledger) -> None:
        self.machines = {name: Machine(member) for name, member in scenario.members.items()}
        self._habits, self._ledger, self._doc = scenario.habits, ledger, ledger.doc
        self._move_time = max(scenario.move_time, _SHORTEST_MOVE_S)
        self._round_trips = scenario.round_trips
        self._began: dict[str, float] = {}  # by move
        self._homes: dict[str, str] = {}  # by instance: the machine that its use is counted on
        self._copies: defaultdict[str, dict[str, Copy]] = defaultdict(dict)  # sealed; by member, then instance
        self._to_visit: set[str] = set()
        self._standbys, self._time_limits = Standbys(ledger), TimeLimits()
        ledger.follow("workers")

    def change(self, event: MemberEvent, now: float) -> None:
        machine, doc = self.machines[event.member], self._doc
        machine.change(event.changes, now)
        if machine.circumstances.up and not doc.is_up(event.member):
            self._ledger.put(machine.member, Alive(event.member))
            self._to_visit.update(doc.held_by(event.member))
        elif not machine.circumstances.up and doc.is_up(event.member):
            self._ledger.commit(Edit(doc).delete(Alive.key_of(event.member)))

    def revisit(self, programs: Iterable[str]) -> None:
        self._to_visit.update(each.ident for name in programs for each in self._doc.replicas_of(name).values())

    def act(self, now: float) -> bool:
        """Does all that is due; returns whether it wrote something that wakes the leader."""
        self._began = {id: self._began.get(id, now) for id in self._doc.moves}
        wrote = [self._advance(move, now) for _, move in sorted(self._doc.moves.items())]
        surveyed: set[str] = set()
        for change in self._ledger.changes_for("workers"):
            if isinstance(change.record, Instance):
                self._to_visit.add(change.record.ident)
            elif isinstance(change.record, Program):
                self.revisit([change.record.name])
            elif isinstance(change.record, Standing | Marks):
                self._to_visit.update(self._doc.held_by(change.record.name))
            elif isinstance(change.record, Survey):
                surveyed.update(change.record.members)
            # The leader's own writes wake it, and a group takes several in a row.
            wrote.append(isinstance(change.record, Group))
        wrote += [self._measure(member) for member in sorted(surveyed) if self._doc.is_up(member)]
        self._to_visit.update(self._time_limits.due(now))
        wrote += [self._visit(id, now) for id in sorted(self._to_visit)]
        wrote.append(self._standbys.act(now, self._to_visit))
        self._to_visit.clear()
        return any(wrote)

    def next_due(self, now: float) -> float:
        times = (time for id in self._began for time in self._times(id) if time > now)
        return min(min(times, default=math.inf), self._time_limits.next_due(now))

    def _times(self, move: str) -> tuple[float, float]:
        """When the copy is complete, and when the target claims."""
        began = self._began[move]
        return round(began + self._move_time / 2, 6), round(began + self._move_time, 6)

    def _measure(self, member: str) -> bool:
        peers = peers_to_measure(self._doc, member)
        found = RoundTrips(member, {p: self._round_trips.get(frozenset((member, p)), UNKNOWN_RTT_S) for p in peers})
        if news := found != self._doc.round_trips.get(member):
            self._ledger.put(found)
        return news

    def _visit(self, id: str, now: float) -> bool:
        instance, program = self._doc.instances.get(id), self._doc.programs.get(program_of(id))
        holder = instance.holder if instance else None
        if (home := self._homes.pop(id, None)) and home != holder:
            self.machines[home].set_use(id, None, now)
        if not (instance and program and holder and self._doc.is_up(holder)):
            return False
        runs = should_run(program, instance)
        self._homes[id] = holder
        yields = reaction_of(self._doc, program.spec, holder).yields
        if self._time_limits.has_run_out(id, program, now, runs=runs and not yields) and runs:
            instance, runs = self._fail(program, instance), False
        self.machines[holder].set_use(id, self._use(program.name, runs and not yields, now), now)
        if id in self._copies[holder]:
            self._report(holder, {other: copy for other, copy in self._copies[holder].items() if other != id})
        taken = replace(instance, has_state=True, active=runs, fence_s=wanted_fence(self._doc, program))
        if program.spec.lockstep and instance.index == 0:
            taken = replace(taken, master_port=_MASTER_PORT)
        if news := taken != self._doc.instances[id]:
            self._ledger.put(taken)
        return news

    def _fail(self, program: Program, instance: Instance) -> Instance:
        text = f"{instance.ident} on {instance.holder}: it has run for its time_limit; it has failed"
        self._ledger.commit(Edit(self._doc).leave_note(instance.ident, "exited", text, program.name, instance.holder))
        return replace(instance, result=Result("failed", program.generation))

    def _use(self, program: str, runs: bool, now: float) -> Use:
        habits = self._habits[program]
        if not runs:
            return Use(disk=habits.use_disk)
        cpu, mem = habits.use_in(int((now + 1e-6) / habits.use_step) if habits.use_step else 0)
        return Use(cpu, max(mem, _LEAST_RESIDENT), habits.use_disk)

    def _advance(self, move: Move, now: float) -> bool:
        source, target = (self.machines[name].circumstances for name in (move.source, move.target))
        copied_at, claim_at = self._times(move.id)
        if not (source.up and target.up) or target.stall_moves:
            return False
        if source.postpone_moves and not move.forced:
            return self._say(move, move.source, "postponed", "can_move said no")
        if move.phase == "copying" and now >= copied_at:
            if target.fail_moves:
                return self._say(move, move.target, "failed", f"{move.target} could not take it")
            return self._say(move, move.target, "copied")
        if move.phase == "handoff" and now >= claim_at:
            self._claim(move)
            if target.fail_starts:
                return self._say(move, move.target, "unready", f"it did not become ready on {move.target}")
            return self._say(move, move.target, "ready", _order(move))
        # Progress, so that a long move is not taken for a stalled one.
        stage: Stage = "working" if move.phase == "copying" else "copied"
        self._ledger.put(Outcome(move.id, move.target, stage, move.programs, done_bytes=round(now * 1000)))
        return False

    def _say(self, move: Move, member: str, stage: Stage, detail: str = "") -> bool:
        kept = [name for name in move.programs if self._doc.programs[name].spec.moves_state]
        sent = sum(self._habits[name].use_disk for name in kept)
        outcome = Outcome(move.id, member, stage, move.programs, detail, sent_bytes=sent)
        if outcome == self._doc.outcome_of(move, member):
            return False
        self._ledger.put(outcome)
        return True

    def _claim(self, move: Move) -> None:
        instances = [self._doc.instances[id] for id in move.instances]
        sealed = {
            each.ident: Copy(each.ident, CURRENT, each.lineage, each.epoch, sealed_for=move.id, superseded=True)
            for each in instances
        }
        self._report(move.source, self._copies[move.source] | sealed)
        arrived = [
            replace(each.handed_to(move.target, self._doc.next_epoch(each)), arrived_by=move.id) for each in instances
        ]
        arrived = [replace(each, allocation=move.on_target.get(each.ident)) for each in arrived]
        self._ledger.put(advanced(move, "target", Event.VERIFIED), *arrived)

    def _report(self, member: str, copies: dict[str, Copy]) -> None:
        self._copies[member] = copies
        self._ledger.put(Report(member, copies=tuple(copy for _, copy in sorted(copies.items()))))


def _order(move: Move) -> str:
    if len(move.programs) == 1:
        return ""
    return f"stopped {', '.join(move.programs)}; started {', '.join(reversed(move.programs))}"
