"""With the policy `preempt`, a program that waits has jobs of lower priority stopped.

Such a job loses only its booking. Its member is kept for the one that waits, and the job then starts again like any
that lacks room: there or, by a move, elsewhere. The plan is found afresh in each tick, in which those that are
stopping already cost nothing, so a takeover has nothing to forget.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.leading import Control
from meshctl.model.programs import Instance, Program
from meshctl.sched.moves.start import describe
from meshctl.sched.score.filter import SHORTAGES, Rejection, rejections
from meshctl.sched.tick import Tick
from meshctl.sched.view.unit_replica import UnitReplica
from meshctl.sched.view.units import anchor_of


class Way(NamedTuple):
    """Sorts the cheapest first."""

    priority: float  # the highest among the victims
    size: int
    is_away: bool  # from the replica's state
    member: str
    victims: tuple[Instance, ...]


def ways_for(tick: Tick, replica: UnitReplica, members: Sequence[str], home: str | None = None) -> list[Way]:
    """On each of these members where it would fit. One with room already has no victims."""
    found, slots, ways = rejections(tick.view, replica, tick.now), tick.view.table.slot, []
    for member in members:
        code = found[slots[member]]
        victims = () if code == Rejection.NONE else _victims(tick, replica, member) if code in SHORTAGES else None
        if victims is not None:
            priority = max((_priority(tick, each.program) for each in victims), default=-math.inf)
            ways.append(Way(priority, len(victims), member != home, member, victims))
    return sorted(ways, key=lambda way: way[:4])


def make_way(tick: Tick, replica: UnitReplica, way: Way) -> None:
    waiter = f"{replica.anchor}, whose priority is higher"
    for victim in way.victims:
        text = f"{describe(tick, (victim.program,), victim.index)} is stopped on {way.member} for {waiter}"
        edit = tick.edit(replace(victim, reservation=None)).expect(Control.key_of(), Program.key_of(replica.anchor))
        tick.happened(edit, "preempted", f"{text}; it goes on when there is room", (victim.program,), way.member)
        tick.stage(edit)


def _victims(tick: Tick, replica: UnitReplica, member: str) -> tuple[Instance, ...] | None:
    """As few as will do, of the lowest priority, and of those the last in turn."""
    view, doc = tick.view, tick.doc
    here = [each for each in doc.in_use_on(member).values() if each.program in view.jobs]
    lower = [each for each in here if _priority(tick, each.program) < _priority(tick, replica.anchor)]
    lower = [each for each in lower if each.ident not in doc.move_of and not _is_of_a_group(tick, each)]
    stopping = [each for each in lower if not (each.reservation and each.wanted(doc.programs[each.program]))]
    chosen = [each for each in lower if each not in stopping]

    def fits_without(victims: list[Instance]) -> bool:
        with view.supposing({(each.ident, member): None for each in (*stopping, *victims)}):
            return not rejections(view, replica, tick.now)[view.table.slot[member]]

    if not lower or not fits_without(chosen):
        return None
    for spared in sorted(chosen, key=lambda each: (view.turn(anchor_of(doc, each.program)), each.index)):
        if fits_without(others := [each for each in chosen if each is not spared]):
            chosen = others
    return tuple(sorted(chosen, key=lambda each: each.ident))


def _priority(tick: Tick, program: str) -> int:
    return -tick.view.turn(anchor_of(tick.doc, program)).rank


def _is_of_a_group(tick: Tick, instance: Instance) -> bool:
    return anchor_of(tick.doc, instance.program) in tick.view.lockstep
