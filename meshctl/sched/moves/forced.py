"""Moves that skip gain, hold, dwell, the budget and pause. One that cannot go says why and blocks nothing else."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from meshctl.model.moves import Request
from meshctl.model.programs import program_of
from meshctl.sched import causes
from meshctl.sched.moves.must_leave import Ground, must_leave
from meshctl.sched.moves.residents import Obstacle, Resident, moving_replica, residents_of
from meshctl.sched.moves.start import begin_move, describe, has_free_slot
from meshctl.sched.placement.making_room import RoomMaker
from meshctl.sched.placement.packing import pack, seeker_of
from meshctl.sched.score.filter import SHORTAGES, UNABLE, Rejection, Rejections, rejections, summary
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.tracker import timers
from meshctl.sched.view.unit_replica import UnitReplica, replica_of
from meshctl.sched.view.units import anchor_of

# A move leaves room for this many of those that are to follow it.
_MOST_RIVALS = 11
# What waiting does not mend.
_LASTING = {Rejection.REQUIRE, Rejection.FORBID, Rejection.APART, Rejection.USER, *UNABLE, *SHORTAGES} - {
    Rejection.FREE_MEM,
    Rejection.DISK,
}


class _Push(NamedTuple):
    resident: Resident
    replica: UnitReplica
    why: str
    unasked: bool = False  # the leader's own idea, so it waits out a pause


def serve_requests(tick: Tick) -> None:
    doc = tick.doc
    for request in sorted(doc.requests.values(), key=lambda each: (doc.revision_of(each.key), each.instance)):
        tick.attempt(_serve, tick, request, program=program_of(request.instance))


def _serve(tick: Tick, request: Request) -> None:
    doc = tick.doc
    instance = doc.instances.get(request.instance)
    program = doc.programs.get(instance.program) if instance else None
    if not (instance and instance.holder and program and program.declares(instance.index)):
        _close(tick, request, f"the move of {request.instance} is dropped: it is no longer placed")
    elif (anchor := anchor_of(doc, instance.program)) in tick.view.lockstep:
        _close(tick, request, f"the move of {request.instance} is dropped: a rank never moves singly")
    elif request.id in doc.moves:
        _close(tick, request, f"the move of {request.instance} is dropped: another move has its id")
    elif instance.holder == request.target and instance.ident not in doc.move_of:
        _close(tick, request, f"{request.instance} is already on {request.target}", done=True)
    else:
        resident = residents_of(tick.view, anchor)[instance.index, instance.holder]
        replica = replica_of(doc, anchor, resident.programs, resident.index)
        _try_request(tick, _Push(resident, replica, "an operator asked for it"), request)


def _close(tick: Tick, request: Request, text: str, *, done: bool = False) -> None:
    program = program_of(request.instance)
    edit = tick.edit().delete(request.key)
    tick.stage(edit.note("move_done" if done else "move_failed", text, program, request.target, request.id))


def _try_request(tick: Tick, push: _Push, request: Request) -> None:
    """An operator who names the target has presumably mended what failed there, so no back-off applies."""
    doc, source = tick.doc, push.resident.member
    down = None if doc.is_up(source) else Obstacle("down", f"{source} is down")
    obstacle = push.resident.why_bound(doc) or _in_flight(tick, push) or down or _refusal(tick, push, request.target)
    if obstacle := obstacle or _no_slot(tick):
        # Someone may be waiting for exactly this answer.
        tick.explanations[tick.view.lead_of(push.replica.programs)] = _waiting(tick, push, obstacle, request.id)
    else:
        edit = begin_move(tick, push.replica, source, request.target, push.why, forced=True, id=request.id)
        tick.stage(edit.delete(request.key))


def _refusal(tick: Tick, push: _Push, target: str) -> Obstacle | None:
    if target not in tick.view.table.slot:
        return Obstacle("gone", f"{target} is not a member")
    code = Rejection(rejections(tick.view, push.replica, None)[tick.view.table.slot[target]])
    return Obstacle(code.name, f"{target}: {code.text}") if code else None


def push_units(tick: Tick, room: RoomMaker, anchors: Sequence[str]) -> None:
    """For those that must leave their member, and for followers that are away from their anchor."""
    pushes: list[_Push] = []
    for anchor in anchors:
        tick.attempt(pushes.extend, _anchors_first(tick, anchor), program=anchor)
    rivals = _most_constrained_first(tick, pushes) if len(pushes) > 1 and has_free_slot(tick) else {}
    for position in [*(at for at in range(len(pushes)) if at not in rivals), *rivals]:
        others = (each for at, each in rivals.items() if at != position and not _is_moving(tick, each))
        tick.attempt(_try, tick, room, pushes[position], others, program=pushes[position].resident.anchor)


def _anchors_first(tick: Tick, anchor: str) -> Iterator[_Push]:
    """Followers do not go to an anchor that is about to leave. If they cannot go to it, it comes to them."""
    if not (pushes := list(_pushes(tick, anchor))):
        return
    leads = {push.replica.index: push for push in pushes if anchor in push.replica.programs}
    followers = [push for push in pushes if anchor not in push.replica.programs]
    leaving = {index for index, push in leads.items() if followers and _can_go_to(tick, push)}
    for push in followers:
        if push.replica.index not in leaving and (coming := _anchor_instead(tick, push)):
            leads[push.replica.index] = coming
            leaving.add(push.replica.index)
    yield from leads.values()
    yield from (push for push in followers if push.replica.index not in leaving)


def _anchor_instead(tick: Tick, follower: _Push) -> _Push | None:
    doc, away = tick.doc, follower.resident
    lead, spec = away.away_from(doc), doc.programs[away.anchor].spec
    if lead is None or lead.holder not in doc.members or not doc.is_up(lead.holder) or spec.lockstep:
        return None
    refusal = _rejections(tick, follower)[tick.view.table.slot[lead.holder or ""]]
    if not (away.why_bound(doc) or refusal in _LASTING) or (spec.pin and away.member not in spec.pin):
        return None
    home = residents_of(tick.view, away.anchor)[away.index, lead.holder or ""]
    why = f"it is colocated with {away.programs[0]}, which cannot come to {home.member}"
    push = _Push(home, home.replica(doc)._replace(pin=(away.member,)), why)
    return push if not _is_moving(tick, push) and _can_go_to(tick, push) else None


def _pushes(tick: Tick, anchor: str) -> Iterator[_Push]:
    doc, spec = tick.doc, tick.doc.programs[anchor].spec
    for _, resident in sorted(residents_of(tick.view, anchor).items()):
        if not doc.is_up(resident.member) or (doc.moves and any(part.ident in doc.move_of for part in resident.parts)):
            continue
        if spec.replicas != "all" and (lead := resident.away_from(doc)):
            if lead.ident not in doc.move_of:
                yield _Push(resident, resident.replica(doc), f"it is colocated with {anchor}")
        elif not spec.lockstep:
            yield from _own_push(tick, resident)


def _own_push(tick: Tick, resident: Resident) -> Iterator[_Push]:
    """The tracker sees to an owner. A program for every member cannot go, so only its broken rules are worth a word."""
    leave = next(must_leave(tick, resident, _cannot_start(tick, resident)), None)
    if leave is None or leave.ground == Ground.OWNER:
        return
    if leave.ground == Ground.ORDERED or resident.anchor not in tick.view.everywhere:
        yield _Push(resident, resident.replica(tick.doc), leave.why, unasked=leave.ground != Ground.ORDERED)


def _cannot_start(tick: Tick, resident: Resident) -> str | None:
    for part in resident.parts:
        if part.failure and part.awaits_retry(program := tick.doc.programs[part.program]) and part.wanted(program):
            return None if part.in_use else f"it failed on {resident.member} ({part.failure.why})"
    unbooked = any(not part.booked and part.wanted(tick.doc.programs[part.program]) for part in resident.parts)
    return f"it cannot start on {resident.member}" if unbooked else None


def _most_constrained_first(tick: Tick, pushes: list[_Push]) -> dict[int, _Push]:
    """Those that have somewhere to go, by position: by priority, then the fewest members, then the largest."""
    view, ranked = tick.view, []

    def rank(position: int, push: _Push) -> None:
        if members := _can_go_to(tick, push):
            size = sum(push.replica.demand / view.table.mean_capacity)
            ranked.append((view.turn(push.resident.anchor).rank, members, -size, position))

    for position, push in enumerate(pushes):
        tick.attempt(rank, position, push, program=push.resident.anchor)
    return {position: pushes[position] for *_, position in sorted(ranked)}


def _try(tick: Tick, room: RoomMaker, push: _Push, rivals: Iterator[_Push]) -> None:
    name, source, no_slot = tick.view.lead_of(push.replica.programs), push.resident.member, _no_slot(tick)
    if obstacle := _lasting_obstacle(tick, push):
        room.wait(push.replica, None, [name], _waiting(tick, push, obstacle))
    elif obstacle := _backing_off(tick, push):
        tick.blocked(name, _waiting(tick, push, obstacle))
    elif no_slot and (same := _waiting(tick, push, no_slot)).repeats(tick.doc.histories.get(name)):
        tick.blocked(name, same)  # where it can go is asked again when a slot is free
    elif not _count_open(tick, push, found := _rejections(tick, push)):
        why = summary(tick.view.table, found, source)
        room.wait(push.replica, found, [name], _waiting(tick, push, Obstacle(why, why)))
    elif obstacle := no_slot or _in_flight(tick, push):
        tick.blocked(name, _waiting(tick, push, obstacle))
    else:
        tick.stage(begin_move(tick, push.replica, source, _target(tick, push, rivals), push.why, forced=True))


def _target(tick: Tick, push: _Push, rivals: Iterator[_Push]) -> str:
    """The best member that leaves room for the rivals, or if none does, the best. Where some of its unit is
    already counts as best, as that saves a move."""
    own, *others = (seeker_of(tick, e.replica, e.resident.member) for e in (push, *islice(rivals, _MOST_RIVALS)))
    mates = {member for index, member in residents_of(tick.view, push.replica.anchor) if index == push.replica.index}
    own.members.sort(key=lambda member: member not in mates)
    return pack(tick, [own, *(each for each in others if each.members)]) or own.members[0]


def _rejections(tick: Tick, push: _Push) -> Rejections:
    return rejections(tick.view, push.replica, tick.now)


def _can_go_to(tick: Tick, push: _Push) -> int:
    """How many members."""
    return 0 if _lasting_obstacle(tick, push) else _count_open(tick, push, _rejections(tick, push))


def _count_open(tick: Tick, push: _Push, found: Rejections) -> int:
    source = tick.view.table.slot.get(push.resident.member)
    return int(np.count_nonzero(found == 0)) - int(source is not None and found[source] == 0)


def _is_moving(tick: Tick, push: _Push) -> bool:
    return any(id in tick.doc.move_of for id in push.replica.ids)


def _lasting_obstacle(tick: Tick, push: _Push) -> Obstacle | None:
    paused = Obstacle("pause", "the mesh is paused") if push.unasked and tick.doc.control.paused else None
    return push.resident.why_bound(tick.doc) or paused


def _backing_off(tick: Tick, push: _Push) -> Obstacle | None:
    backs_off = timers.backs_off(tick.doc, push.replica.programs, tick.now)
    return Obstacle("backoff", "its last move failed, so it backs off") if backs_off else None


def _in_flight(tick: Tick, push: _Push) -> Obstacle | None:
    if _is_moving(tick, push):
        return Obstacle(causes.IN_FLIGHT, "it is moving already")
    other = moving_replica(tick.doc, push.replica.programs)
    return Obstacle(causes.IN_FLIGHT, f"replicas move one at a time, and {other} is moving") if other else None


def _no_slot(tick: Tick) -> Obstacle | None:
    text = f"max_in_flight is {tick.policy.max_in_flight}, and no slot is free"
    return None if has_free_slot(tick) else Obstacle(causes.SLOT, text)


def _waiting(tick: Tick, push: _Push, obstacle: Obstacle, id: str | None = None) -> Explanation:
    text = f"{describe(tick, push.replica.programs, push.replica.index)} waits to move ({push.why}): {obstacle.text}"
    cause = causes.of_forced_move(obstacle.cause, id or push.why)
    return Explanation("waiting", cause, text.__str__, push.resident.member, id)
