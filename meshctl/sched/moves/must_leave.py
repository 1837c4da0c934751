"""Why instances must leave their member whatever the scores are, for units and for the ranks of groups alike."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import NamedTuple

from meshctl.sched.members.owner_busy import reaction_of, rule_of, why_busy, with_rule
from meshctl.sched.moves.apart import why_separated
from meshctl.sched.moves.residents import Resident
from meshctl.sched.tick import Tick
from meshctl.sched.tracker.movables import why_fixed


class Ground(Enum):
    ORDERED = auto()  # by an operator: a pin, a drain, a broken rule. It does not wait out a pause.
    CANNOT_START = auto()
    UNWELCOME = auto()  # it may not run there. The move is the leader's own idea, so it waits out a pause.
    OWNER = auto()  # it should go, but only as an automatic move does


class Leave(NamedTuple):
    ground: Ground
    why: str


def must_leave(tick: Tick, resident: Resident, cannot_start: str | None = None) -> Iterator[Leave]:
    """In the order of Ground. `cannot_start` is what booking it again has found."""
    # Asked in any case: if this one cannot go after all, another may have to.
    apart = why_separated(tick, resident, partial(_leaves_anyway, tick))
    for why in _orders(tick, resident):
        yield Leave(Ground.ORDERED, why)
    if apart:
        yield Leave(Ground.ORDERED, apart)
    if cannot_start and not tick.doc.control.paused:
        yield Leave(Ground.CANNOT_START, cannot_start)
    for why in _unwelcome(tick, resident):
        yield Leave(Ground.UNWELCOME, why)
    if why_busy(tick.doc, resident.member):
        yield from _for_owner(tick, resident)


def _for_owner(tick: Tick, resident: Resident) -> Iterator[Leave]:
    for part in resident.parts:
        program, member = tick.doc.programs[part.program], resident.member
        if part.wanted(program) and (reaction := reaction_of(tick.doc, program.spec, member)).leaves:
            yield Leave(Ground.OWNER, reaction.explained(f"{member} is busy ({reaction.busy})", member))


def _leaves_anyway(tick: Tick, resident: Resident) -> bool:
    return bool(resident.away_from(tick.doc)) or any(chain(_orders(tick, resident), _unwelcome(tick, resident)))


def _orders(tick: Tick, resident: Resident) -> Iterator[str]:
    doc, member = tick.doc, resident.member
    spec = doc.programs[resident.anchor].spec
    if spec.pin and member not in spec.pin:
        yield f"it is pinned to {', '.join(spec.pin)}"
    if doc.marks_of(member).draining and spec.replicas != "all":
        yield f"{member} is being drained"
    for part in resident.parts:
        program = doc.programs[part.program]
        if (program.spec.require or program.spec.forbid) and part.wanted(program) and member in doc.members:
            table, slot = tick.view.table, tick.view.table.slot[member]
            for term in program.spec.require:
                if not table.labelled(term)[slot]:
                    yield f"{member} lacks {term}, which {program.name} has in require"
            for term in program.spec.forbid:
                if table.labelled(term)[slot]:
                    yield f"{member} has {term}, which {program.name} has in forbid"


def _unwelcome(tick: Tick, resident: Resident) -> Iterator[str]:
    doc, member = tick.doc, resident.member
    record = doc.members.get(member)
    if not (why_busy(doc, member) or (record and (record.allowed_users or record.lacks))):
        return
    for part in resident.parts:
        program = doc.programs[part.program]
        if not part.wanted(program):
            continue
        if (reaction := reaction_of(doc, program.spec, member)).is_evicted:
            yield reaction.explained(f"it is evicted, as {member} is busy ({reaction.busy})", member)
        elif reaction.leaves and (rule := rule_of(doc, member)) and _is_fixed(tick, resident):
            yield with_rule(f"{member} is busy ({reaction.busy})", member, rule)
        if record and not record.allows(program.spec.user):
            yield f"{member} does not allow the user of {program.name}"
        for key in program.spec.keys_to_honour:
            if record and key in record.lacks:
                yield f"{member} cannot honour the {key} of {program.name}: {record.lacks[key]}"


def _is_fixed(tick: Tick, resident: Resident) -> bool:
    """The tracker never moves it, so only a forced move can carry out its member's rule."""
    return why_fixed(tick.view, resident.anchor, as_a_group=True) is not None
