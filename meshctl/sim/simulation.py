"""Simulated time. At each instant: events, then the members, then the leader, until neither has more to say."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.errors import MeshError
from meshctl.model.hardware import Allocation
from meshctl.model.members import Alive
from meshctl.model.notes import ANYONE, Note
from meshctl.model.programs import Instance, Reservation
from meshctl.sched.commands.applying import apply
from meshctl.sched.commands.signing import Signature, sign
from meshctl.sched.hardware.allotting import Lack, allot
from meshctl.sched.members.owner_busy import reaction_of
from meshctl.sim.leader import SimulatedLeader, Stopwatch
from meshctl.sim.ledger import Ledger
from meshctl.sim.result import MoveMade, Place, Result
from meshctl.sim.script import Command, Event, MemberEvent, Scenario
from meshctl.sim.workers import Workers

_LINEAGE = "sim"


def simulate(scenario: Scenario, clock: Callable[[], float] = time.perf_counter) -> Result:
    """`clock` times the scheduler's calls."""
    simulation = Simulation(scenario, clock)
    while simulation.advance():
        pass
    return simulation.result()


class Simulation:
    def __init__(self, scenario: Scenario, clock: Callable[[], float] = time.perf_counter) -> None:
        self.scenario, self.now = scenario, 0.0
        self.ledger = Ledger()
        self._workers = Workers(scenario, self.ledger)
        _found_mesh(scenario, self.ledger)
        self._events = deque(scenario.events)
        self._use_changes = _use_changes(scenario)
        self._notes: list[Note] = []
        self._moves: dict[str, MoveMade] = {}
        self.stopwatch = Stopwatch(clock)
        self._next_tick, self._terms, self._commands = 0.0, 0, 0
        self.leader = self._elect()

    def advance(self) -> bool:
        """Plays the present instant and goes on to the next; False after the last."""
        now, wake = self.now, False
        while self._events and self._events[0].at <= now:
            self._play(self._events.popleft())
            wake = True
        if self._use_changes and self._use_changes[0][0] <= now:
            self._workers.revisit(self._use_changes.popleft()[1])
        wake |= self._workers.act(now)
        if now >= self._next_tick:
            self._report_loads()
            self._next_tick, wake = round(now + self.ledger.doc.policy.tick, 6), True
        while wake:
            self._record(self.leader.step(now))
            wake = self._workers.act(now)
        upcoming = self._next_instant()
        if upcoming <= self.scenario.duration:
            self.now = upcoming
        return self.now > now

    def result(self) -> Result:
        machines = self._workers.machines
        return Result(
            self.scenario,
            {name: self._places(name) for name in self.scenario.mesh.programs},
            list(self._moves.values()),
            self._notes,
            {name: machine.levels for name, machine in machines.items()},
            sum(machine.overload_s(self.scenario.duration) for machine in machines.values()),
            self.stopwatch.laps,
        )

    def _next_instant(self) -> float:
        event = self._events[0].at if self._events else math.inf
        use_change = self._use_changes[0][0] if self._use_changes else math.inf
        return min(self._next_tick, event, use_change, self._workers.next_due(self.now))

    def _elect(self) -> SimulatedLeader:
        self._terms += 1
        return SimulatedLeader(f"leader-{self._terms}", self.ledger, self.stopwatch)

    def _play(self, event: Event) -> None:
        if isinstance(event, MemberEvent):
            self._workers.change(event, self.now)
        elif isinstance(event, Command):
            self._command(event)
        else:
            self.leader = self._elect()

    def _command(self, command: Command) -> None:
        self._commands += 1
        id = f"do{self._commands}"
        try:
            edits = command.edits(self.ledger.doc, id)
        except MeshError as refusal:
            self._notes.append(Note("warning", f"`{command.line}` is refused: {refusal}", time=self.now))
            return
        sign(edits, Signature(ANYONE, command.line.removeprefix("meshctl "), id))
        for edit in edits:
            self.ledger.commit(edit)

    def _report_loads(self) -> None:
        policy = self.ledger.doc.policy
        for machine in self._workers.machines.values():
            if self.now == 0:
                machine.warm_up(policy)
            if load := machine.measure(policy, self.now):
                self.ledger.put(load)

    def _record(self, notes: list[Note]) -> None:
        self._notes += notes
        for note in notes:
            if note.kind == "move_started" and note.move:
                move = self.ledger.doc.moves[note.move]
                self._moves[move.id] = MoveMade(
                    self.now, move.programs, move.index, move.source, move.target, move.forced
                )
            elif note.kind in ("move_done", "move_failed") and (made := self._moves.get(note.move or "")):
                made.ended_s, made.ok = self.now, note.kind == "move_done"

    def _places(self, name: str) -> list[Place]:
        doc = self.ledger.doc
        return [
            Place(each.holder, _state(doc, each), each.allocated or Allocation())
            for index, each in sorted(doc.replicas_of(name).items())
            if each.holder and doc.programs[name].declares(index)
        ]


def _state(doc: Document, instance: Instance) -> str:
    if instance.finished(doc.programs[instance.program]):
        return "failed"
    if not doc.is_up(instance.holder):
        return "lost"
    reaction = reaction_of(doc, doc.programs[instance.program].spec, instance.holder or "")
    if instance.active and reaction.yields:
        return "frozen" if reaction.is_frozen else "pending"
    return "running" if instance.active else "stopped"


def _booked(doc: Document, instance: Instance, member: str, reservation: Reservation) -> Instance:
    """One that begins where its cores or GPUs do not fit runs without them."""
    if not reservation.needs_allocation:
        return replace(instance, reservation=reservation)
    taken = {id: each.allocation for id, each in doc.held_by(member).items() if each.allocation}
    given = allot(doc.members[member], taken, {instance.ident: reservation})
    if isinstance(given, Lack):
        return replace(instance, reservation=replace(reservation, bind_cpus=False, gpus=0, gpu_mem=0))
    return replace(instance, reservation=reservation, allocation=given[instance.ident])


def _found_mesh(scenario: Scenario, ledger: Ledger) -> None:
    for name, member in scenario.members.items():
        ledger.put(member, Alive(name))
    for edit in apply(ledger.doc, scenario.mesh, scenario.source, _LINEAGE):
        ledger.commit(edit)
    for name, habits in scenario.habits.items():
        program = ledger.doc.programs[name]
        fence_s = ledger.doc.policy.fence if program.spec.fenced else None
        for index, member_name in enumerate(habits.on):
            placed = Instance(name, index, _LINEAGE, member_name, 1)
            placed = _booked(ledger.doc, placed, member_name, Reservation.of(program.spec))
            ledger.put(replace(placed, generation=program.generation, has_state=True, active=True, fence_s=fence_s))


def _use_changes(scenario: Scenario) -> deque[tuple[float, list[str]]]:
    """Each time at which programs go on to their next use, with those programs."""
    changes: defaultdict[float, list[str]] = defaultdict(list)
    for name, habits in scenario.habits.items():
        for step in range(1, habits.steps):
            if habits.use_in(step) != habits.use_in(step - 1):
                changes[round(step * (habits.use_step or 0), 6)].append(name)
    return deque(sorted(changes.items()))
