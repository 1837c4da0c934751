"""What is on a member and would leave it as one, and what keeps it there wherever else it could go."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from meshctl.model.document import Document
from meshctl.model.programs import Instance, Program
from meshctl.sched.members.owner_busy import reaction_of
from meshctl.sched.view.leader_view import LeaderView, counts_replicas
from meshctl.sched.view.unit_replica import UnitReplica, replica_of
from meshctl.sched.view.units import why_immovable


class Obstacle(NamedTuple):
    cause: str
    text: str


class Resident(NamedTuple):
    """A unit's instances of one index on one member."""

    anchor: str
    index: int  # type: ignore[assignment]
    member: str
    parts: list[Instance]  # in stop order

    @property
    def programs(self) -> list[str]:
        return [part.program for part in self.parts]

    def away_from(self, doc: Document) -> Instance | None:
        """Its anchor, if that is on another member."""
        lead = doc.replicas_of(self.anchor).get(self.index)
        return lead if lead and lead.holder not in (None, self.member) else None

    def replica(self, doc: Document) -> UnitReplica:
        """Followers can go only where their anchor is."""
        replica, lead = replica_of(doc, self.anchor, self.programs, self.index), self.away_from(doc)
        return replica._replace(pin=(lead.holder or "",)) if lead else replica

    def why_bound(self, doc: Document) -> Obstacle | None:
        """Why it cannot move at all."""
        if immovable := why_immovable(doc, self.programs):
            return Obstacle("never", immovable)
        if doc.programs[self.anchor].spec.replicas == "all":
            return Obstacle("all", 'it has replicas = "all", so it has nowhere to go')
        missing = next((part.program for part in self.parts if part.missing), None)
        return Obstacle("missing", f"the state of {missing} is missing on {self.member}") if missing else None


def residents_of(view: LeaderView, anchor: str) -> dict[tuple[int, str], Resident]:
    """By index and member."""
    parts: defaultdict[tuple[int, str], list[Instance]] = defaultdict(list)
    for name in view.unit(anchor):
        for index, instance in view.doc.replicas_of(name).items():
            if instance.holder and view.doc.programs[name].declares(index):
                parts[index, instance.holder].append(instance)
    return {(index, member): Resident(anchor, index, member, each) for (index, member), each in parts.items()}


def moving_replica(doc: Document, programs: Sequence[str]) -> str | None:
    """An instance of these programs that is moving. Replicas move one at a time."""
    moving = (
        id
        for move in doc.moves.values()
        for name, id in zip(move.programs, move.instances, strict=True)
        if name in programs
    )
    return min(moving, default=None)


def needed_replicas(doc: Document, programs: Sequence[str]) -> dict[int, str]:
    """By index: why `min_running` keeps a replica from a move for gain. An owner who wants one gone comes first."""
    unit, needed = [doc.programs[name] for name in programs], {}
    for program in filter(counts_replicas, unit):
        replicas = [each for each in doc.replicas_of(program.name).values() if program.declares(each.index)]
        running = [each for each in replicas if _runs(doc, program, each)]
        if len(running) <= (least := _min_running(program, replicas)):
            why = f"{program.name} has {len(running)} running, and min_running is {least}"
            for each in running:
                if not any(reaction_of(doc, mate.spec, each.holder or "").leaves for mate in unit):
                    needed[each.index] = why
    return needed


def _min_running(program: Program, replicas: list[Instance]) -> int:
    if program.spec.min_running is not None:
        return program.spec.min_running
    declared = len(replicas) if program.spec.replicas == "all" else program.spec.replicas
    return declared - sum(each.finished(program) for each in replicas) - 1


def _runs(doc: Document, program: Program, instance: Instance) -> bool:
    if not (instance.active and instance.booked and instance.wanted(program) and doc.is_up(instance.holder)):
        return False
    if instance.missing or reaction_of(doc, program.spec, instance.holder or "").yields:
        return False
    process = doc.process_of(instance)
    return process is None or process.state == "running"
