"""Moves that skip gain, hold, dwell, the budget and pause. One that cannot go says why and blocks nothing else."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from meshctl.model.moves import Request
from meshctl.model.programs import Instance, program_of
from meshctl.sched import causes
from meshctl.sched.moves.start import begin_move, describe, has_free_slot
from meshctl.sched.score.best_member import choose
from meshctl.sched.score.filter import Rejection, rejections
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.tracker import timers
from meshctl.sched.view.unit_replica import UnitReplica, replica_of
from meshctl.sched.view.units import anchor_of


class _Push(NamedTuple):
    replica: UnitReplica
    source: str
    why: str
    target: str | None = None  # None: the best member
    request: Request | None = None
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
    elif anchor_of(doc, instance.program) in tick.view.lockstep:
        _close(tick, request, f"the move of {request.instance} is dropped: a rank never moves singly")
    elif instance.holder == request.target and instance.ident not in doc.move_of:
        _close(tick, request, f"{request.instance} is already on {request.target}", done=True)
    else:
        anchor = anchor_of(doc, instance.program)
        parts = parts_by_member(tick, anchor)[instance.index, instance.holder]
        why = "an operator asked for it"
        _try(tick, _Push(_replica(tick, anchor, parts), instance.holder, why, request.target, request))


def push_unit(tick: Tick, anchor: str) -> None:
    """For a pin, a drain, an eviction, a unit that is apart, and an instance that cannot start where its state is."""
    for push in _pushes(tick, anchor):
        tick.view.unsettled.add(anchor)
        _try(tick, push)


def _close(tick: Tick, request: Request, text: str, *, done: bool = False) -> None:
    program = program_of(request.instance)
    edit = tick.edit().delete(request.key)
    tick.stage(edit.note("move_done" if done else "move_failed", text, program, request.target, request.id))


def parts_by_member(tick: Tick, anchor: str) -> dict[tuple[int, str], list[Instance]]:
    parts: defaultdict[tuple[int, str], list[Instance]] = defaultdict(list)
    for name in tick.view.unit(anchor):
        for index, instance in tick.doc.replicas_of(name).items():
            if instance.holder and tick.doc.programs[name].declares(index):
                parts[index, instance.holder].append(instance)
    return parts


def _replica(tick: Tick, anchor: str, parts: list[Instance]) -> UnitReplica:
    return replica_of(tick.doc, anchor, [part.program for part in parts], parts[0].index)


def _pushes(tick: Tick, anchor: str) -> Iterator[_Push]:
    doc, spec = tick.doc, tick.doc.programs[anchor].spec
    if spec.replicas == "all":
        return
    for (index, member), parts in sorted(parts_by_member(tick, anchor).items()):
        lead = doc.replicas_of(anchor).get(index)
        if not doc.is_up(member) or any(part.ident in doc.move_of for part in parts):
            continue
        if lead and lead.holder and lead.holder != member:
            if lead.ident not in doc.move_of:
                replica = _replica(tick, anchor, parts)._replace(pin=())
                yield _Push(replica, member, f"it is colocated with {anchor}", lead.holder)
        elif spec.lockstep:
            continue
        elif why := _why_leave(tick, anchor, member, parts):
            yield _Push(_replica(tick, anchor, parts), member, why)
        elif why := _why_unwelcome(tick, member, parts):
            yield _Push(_replica(tick, anchor, parts), member, why, unasked=True)


def _why_leave(tick: Tick, anchor: str, member: str, parts: list[Instance]) -> str | None:
    doc, pin = tick.doc, tick.doc.programs[anchor].spec.pin
    if pin and member not in pin:
        return f"it is pinned to {', '.join(pin)}"
    if doc.marks_of(member).draining:
        return f"{member} is being drained"
    unbooked = any(not part.booked and part.wanted(doc.programs[part.program]) for part in parts)
    return f"it cannot start on {member}" if unbooked and not doc.control.paused else None


def _why_unwelcome(tick: Tick, member: str, parts: list[Instance]) -> str | None:
    doc = tick.doc
    for part in parts:
        program = doc.programs[part.program]
        if program.spec.on_owner == "evict" and part.wanted(program) and (busy := doc.busy_reason(member)):
            return f"it is evicted, as {member} is busy ({busy})"
        if member in doc.members and not doc.members[member].allows(program.spec.user) and part.wanted(program):
            return f"{member} does not allow the user of {program.name}"
    return None


def _try(tick: Tick, push: _Push) -> None:
    target, obstacle = None, _obstacle(tick, push)
    if obstacle is None:
        target, obstacle = _target(tick, push)
    if target and has_free_slot(tick):
        id = push.request.id if push.request else None
        edit = begin_move(tick, push.replica, push.source, target, push.why, forced=True, id=id)
        tick.stage(edit.delete(push.request.key) if push.request else edit)
        return
    cause, detail = obstacle or (causes.SLOT, f"max_in_flight is {tick.policy.max_in_flight}, and no slot is free")
    id = push.request.id if push.request else None
    text = f"{describe(tick, push.replica.programs, push.replica.index)} waits to move ({push.why}): {detail}"
    explanation = Explanation("waiting", causes.of_forced_move(cause, id or push.why), text.__str__, push.source, id)
    name = tick.view.lead_of(push.replica.programs)
    if push.request:  # someone may be waiting for exactly this answer
        tick.explanations[name] = explanation
    tick.explain(name, explanation)


def _obstacle(tick: Tick, push: _Push) -> tuple[str, str] | None:
    doc = tick.doc
    for name, id in zip(push.replica.programs, push.replica.ids, strict=True):
        if id in doc.move_of:
            return causes.IN_FLIGHT, "it is moving already"
        if doc.programs[name].spec.migrate == "never":
            return "never", f'{name} has migrate = "never"'
        if doc.instances[id].missing:
            return "missing", f"the state of {name} is missing on {push.source}"
        if not push.request and timers.backs_off(doc, [name], tick.now):
            return "backoff", "its last move failed, so it backs off"
    if push.unasked and doc.control.paused:
        return "pause", "the mesh is paused"
    return None if doc.is_up(push.source) else ("down", f"{push.source} is down")


def _target(tick: Tick, push: _Push) -> tuple[str | None, tuple[str, str] | None]:
    view = tick.view
    if push.target is None:
        choice = choose(view, push.replica, tick.now, besides=push.source)
        why = None if choice.member else choice.why_not(view, push.source)
        return choice.member, (why, why) if why else None
    if push.target not in view.table.slot:
        return None, ("gone", f"{push.target} is not a member")
    # An operator who names the target again has presumably mended what failed there.
    code = rejections(view, push.replica, None if push.request else tick.now)[view.table.slot[push.target]]
    return (None, (Rejection(code).name, f"{push.target}: {Rejection(code).text}")) if code else (push.target, None)
