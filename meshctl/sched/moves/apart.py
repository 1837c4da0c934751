"""Programs that run on one member against `apart_from`: the fewest that must leave it so that the rule holds."""

from collections.abc import Callable, Collection, Iterator
from itertools import combinations
from typing import NamedTuple

from meshctl.sched.moves.residents import Resident, residents_of
from meshctl.sched.placement.packing import Seeker, pack, seeker_of
from meshctl.sched.tick import Tick
from meshctl.sched.tracker import timers
from meshctl.sched.view.units import anchor_of

# Among more than this many, those with the most clashes go.
_MOST_SEARCHED = 10
_MOST_PACKINGS = 16

_Who = tuple[str, int]  # an anchor and an index
_Clashes = dict[_Who, dict[_Who, str]]  # the name of the other's program
_LeavesAnyway = Callable[[Resident], bool]


class _Cost(NamedTuple):
    """Of a move; what comes first weighs most."""

    groups: int = 0
    programs: int = 0
    unwilling: int = 0  # jobs, and those with `rebalance = false`
    priority: int = 0
    state_bytes: int = 0


class _Mover(NamedTuple):
    cost: _Cost
    seeker: Seeker


def why_separated(tick: Tick, resident: Resident, leaves_anyway: _LeavesAnyway) -> str | None:
    """For one that is chosen to go, and for both of two that clash and cannot go."""
    programs, avoided_by, member = tick.doc.programs, tick.view.avoided_by, resident.member
    if not any(programs[name].spec.apart_from or avoided_by.get(name) for name in resident.programs):
        return None
    if member not in tick.separations:
        tick.separations[member] = dict(_separations(tick, member, leaves_anyway))
    other = tick.separations[member].get((resident.anchor, resident.index))
    return other and f"it breaks apart_from with {other} on {member}"


def _separations(tick: Tick, member: str, leaves_anyway: _LeavesAnyway) -> Iterator[tuple[_Who, str]]:
    clashes = _clashes(tick, member)
    residents = {who: residents_of(tick.view, who[0])[who[1], member] for who in sorted(clashes)}
    movers = {who: mover for who, each in residents.items() if (mover := _mover(tick, each, leaves_anyway))}
    for tangle in _tangles(clashes):
        able = {who: movers[who] for who in tangle if who in movers}
        going = _fewest(tick, clashes, able) if len(able) <= _MOST_SEARCHED else _worst_first(clashes, able)
        yield from ((who, min(clashes[who].values())) for who in going)
        # This tick may not look at them all, and each move changes who can go.
        tick.view.unsettled.update(anchor for anchor, _ in tangle if going or anchor not in tick.view.explained)
    for who, others in clashes.items():
        if who not in movers and (bound := [name for other, name in others.items() if other not in movers]):
            yield who, min(bound)


def _clashes(tick: Tick, member: str) -> _Clashes:
    """One that is moving is as good as gone."""
    doc, clashes = tick.doc, _Clashes()
    running = {
        each.program: (anchor_of(doc, each.program), each.index)
        for id, each in sorted(doc.in_use_on(member).items())
        if each.booked and id not in doc.move_of and (program := doc.programs.get(each.program))
        if each.wanted(program)
    }
    for name, who in running.items():
        for other in doc.programs[name].spec.apart_from:
            if other in running and running[other] != who:
                clashes.setdefault(who, {})[running[other]] = other
                clashes.setdefault(running[other], {})[who] = name
    return clashes


def _tangles(clashes: _Clashes) -> Iterator[list[_Who]]:
    """Those that clash with each other, directly or not."""
    left = set(clashes)
    while left:
        tangle = [min(left)]
        for who in tangle:
            left.discard(who)
            tangle.extend(clashes[who].keys() - tangle)
        yield sorted(tangle)


def _mover(tick: Tick, resident: Resident, leaves_anyway: _LeavesAnyway) -> _Mover | None:
    doc = tick.doc
    if resident.why_bound(doc) or timers.backs_off(doc, resident.programs, tick.now):
        return None
    seeker = seeker_of(tick, resident.replica(doc), resident.member)
    if not seeker.members:
        return None
    specs = [doc.programs[name].spec for name in resident.programs]
    is_rank = any(spec.lockstep for spec in specs)
    if leaves_anyway(resident) and not is_rank:  # a rank may wait long for its re-form
        return _Mover(_Cost(), seeker)
    unwilling = sum(spec.kind == "job" or not spec.rebalance for spec in specs)
    priority = max(map(tick.view.priority_of, resident.programs))
    return _Mover(_Cost(is_rank, len(specs), unwilling, priority, seeker.replica.amounts.disk), seeker)


def _fewest(tick: Tick, clashes: _Clashes, able: dict[_Who, _Mover]) -> Collection[_Who]:
    """The cheapest of the sets that end the most clashes, and if it can be found, one with room for all of it."""

    def badness(going: tuple[_Who, ...]) -> tuple[int, ...]:
        left = {
            frozenset((who, other)) for who in able if who not in going for other in clashes[who] if other not in going
        }
        return len(left), *map(sum, zip(_Cost(), *(able[who].cost for who in going), strict=True))

    sets = sorted((going for size in range(len(able) + 1) for going in combinations(able, size)), key=badness)
    fitting = (going for going in sets[:_MOST_PACKINGS] if going and pack(tick, [able[who].seeker for who in going]))
    return next(fitting, sets[0])


def _worst_first(clashes: _Clashes, able: dict[_Who, _Mover]) -> Collection[_Who]:
    left, going = {who: set(clashes[who]) for who in able}, []

    def urgency(who: _Who) -> tuple[bool, float]:
        cost = able[who].cost
        return not cost.groups, len(left[who]) / max(cost.programs, 1e-9)

    while left := {who: others for who, others in left.items() if others}:
        going.append(worst := max(left, key=urgency))
        left = {who: others - {worst} for who, others in left.items() if who != worst}
    return going
