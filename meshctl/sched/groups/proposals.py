"""When a better set is proposed, and when the leader commits it by itself."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.groups import Proposal
from meshctl.model.leading import Control
from meshctl.model.programs import Reason
from meshctl.model.quantities import format_duration
from meshctl.sched.groups.commands import committed, reforming_text
from meshctl.sched.groups.field import Field
from meshctl.sched.groups.gang import Gang, listed
from meshctl.sched.groups.ideal import ideal_set
from meshctl.sched.groups.leaving import Cause, Urgency, leaving_ranks, why_bound
from meshctl.sched.groups.surveys import Surveys
from meshctl.sched.placement.queue import Queue
from meshctl.sched.placement.stuck import Stuck
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.tracker import timers


class _Held(NamedTuple):
    proposal: Proposal
    since: float


class Proposer:
    def __init__(self, stuck: Stuck) -> None:
        self._stuck = stuck
        self._held: dict[str, _Held] = {}
        self._content_at: dict[str, float] = {}  # when nothing better was last found
        self._surveys = Surveys()

    def forget(self, tick: Tick, name: str) -> None:
        self._held.pop(name, None)
        self._content_at.pop(name, None)
        self._surveys.close(tick, name)

    def update(self, tick: Tick, queue: Queue, gang: Gang, cramped: Mapping[str, str]) -> None:
        """`cramped` says why the gang cannot start on a member."""
        name, causes = gang.name, leaving_ranks(tick, gang, cramped)
        held = self._held.pop(name, None)
        if gang.group.proposal:  # it has had its hold, under whichever leader
            held = _Held(gang.group.proposal, -math.inf)
        if not (causes or gang.is_wanted):
            self._surveys.close(tick, name)
            _store(tick, gang, None)
            return
        if not (causes or held) and gang.size == gang.program.spec.group_size and self._is_content(tick, gang):
            return
        field = Field(tick, gang, held.proposal.members if held else ())
        leaving = _with_a_spare(tick, queue, self._stuck, gang, field, causes)
        self._surveys.ask(tick, gang, field)
        last = held.proposal if held else None
        ideal = None if leaving is None else ideal_set(tick, gang, field, leaving, last)
        urgency = min((cause.urgency for cause in (leaving or {}).values()), default=Urgency.DAMPED)
        if ideal is None:
            _store(tick, gang, None)
            _explain_size(tick, gang, field)
        elif urgency != Urgency.AT_ONCE:
            since = held.since if held and held.proposal.members == ideal.members else tick.now
            self._held[name] = _Held(ideal, since)
            _hold_or_propose(tick, gang, ideal, urgency, timers.group_hold_until(tick.policy, since) - tick.now)
        elif self._surveys.is_awaited(tick, name, field):
            queue.keep(name, ideal.members, firmly=True)
        elif not timers.backs_off(tick.doc, [name], tick.now):
            _commit(tick, gang, ideal)

    def _is_content(self, tick: Tick, gang: Gang) -> bool:
        """The quick look that most ticks end with. A leader that is woken between two ticks does not look again."""
        if tick.now - self._content_at.get(gang.name, -math.inf) < tick.policy.tick / 2:
            return True
        field = Field(tick, gang, thorough=False)
        self._surveys.ask(tick, gang, field)
        if is_content := ideal_set(tick, gang, field, {}, None) is None:
            self._content_at[gang.name] = tick.now
        return is_content


def _with_a_spare(
    tick: Tick, queue: Queue, stuck: Stuck, gang: Gang, field: Field, causes: dict[int, Cause]
) -> dict[int, Cause] | None:
    """The ranks that must leave and can be given another member. None if the gang cannot run whatever is done."""
    free = {}
    for index, cause in causes.items():
        if bound := why_bound(tick, gang, index, cause):
            _explain_stay(tick, gang, index, cause, bound)
        else:
            free[index] = cause
    at_once = {index: cause for index, cause in free.items() if cause.urgency == Urgency.AT_ONCE}
    needed = at_once or {index: cause for index, cause in free.items() if cause.urgency == Urgency.LOST}
    ranks, spares = list((at_once or free).items()), len(field.spares)
    if len(ranks) > spares:
        found = f"it needs {len(needed)} members, and {spares} can take a rank" if len(needed) > 1 else None
        _explain_stay(
            tick, gang, *ranks[spares], f"{found or 'no other member can take the rank'} ({field.why_no_more()})"
        )
    if len(needed) > spares:
        if not queue.keep_room(field.replica, len(needed)) and not gang.ranks:
            stuck.add(tick, field.replica, field.rejections, {gang.name: tick.explanations[gang.name]})
        return None
    leaving = dict(ranks[:spares])
    staying = {rank.holder for index, rank in gang.ranks.items() if index not in leaving}
    return leaving if len(staying) + len(leaving) == gang.size else None  # or two that stay share a member


def _explain_stay(tick: Tick, gang: Gang, index: int, cause: Cause, why: str) -> None:
    name, rank = gang.name, gang.ranks.get(index)
    if rank is None:
        explanation = Explanation("unplaced", why, f"{name} has no place: {why}".__str__)
    elif cause.urgency != Urgency.LOST:
        text = f"{name}, a lockstep group, keeps rank {index} on {rank.holder}, though {cause.text}: {why}"
        explanation = Explanation("stays", text, text.__str__, rank.holder)
    elif gang.program.spec.on_loss == "replace":
        explanation = Explanation("lost", why, f"{rank.ident} is lost, as {cause.text}; {why}".__str__, rank.holder)
    else:
        return
    tick.explain(name, explanation._replace(cause="".join(c for c in explanation.cause if not c.isdigit())))


def _explain_size(tick: Tick, gang: Gang, field: Field) -> None:
    if gang.size < (size := gang.program.spec.group_size) and gang.is_wanted:
        why = f"too few members can take one ({field.why_no_more()})"
        text = f"{gang.name} goes on with {gang.size} of its {size} ranks: {why}"
        tick.explain(gang.name, Explanation("waiting", "size", text.__str__))


def _hold_or_propose(tick: Tick, gang: Gang, ideal: Proposal, urgency: Urgency, hold_left_s: float) -> None:
    name, members = gang.name, listed(ideal.members)
    if hold_left_s > 0:
        _store(tick, gang, None)
        left = format_duration(round(hold_left_s, 1))
        text = f"{name} would be better on {members}, as {ideal.why}; that is proposed if it holds for {left}"
        if urgency != Urgency.LOST:
            tick.explain(name, Explanation("holding", f"hold {members}", text.__str__))
        return
    waits = _why_not_by_itself(tick, gang, urgency)
    text = f"{name} is proposed for {members}, as {ideal.why}; {waits or 'autoreform commits that'}"
    explanation = Explanation("group_proposed", f"{members}: {waits}", text.__str__)
    if gang.group.proposal is None or gang.group.proposal.members != ideal.members:
        edit = tick.edit().put(replace(gang.group, proposal=ideal)).note("group_proposed", text, name)
        tick.remember(edit, name, reason=Reason(explanation.kind, explanation.cause, text))
        tick.stage(edit)
    elif gang.group.proposal.leaving != ideal.leaving:
        _store(tick, gang, ideal)
    if waits:
        tick.explanations[name] = explanation
    else:
        _commit(tick, gang, ideal)


def _why_not_by_itself(tick: Tick, gang: Gang, urgency: Urgency) -> str | None:
    doc, command = tick.doc, f"`meshctl group reform {gang.name}` commits that"
    if urgency == Urgency.LOST and gang.program.spec.on_loss == "wait":
        lost = next(each for each in gang.ranks.values() if not doc.is_up(each.holder))
        return f"its state waits for {lost.holder}, or for `meshctl recover {lost.ident}`"
    if not doc.control.autoreform:
        return command
    damped = urgency == Urgency.DAMPED
    waits = {
        "the mesh is paused": doc.control.paused,
        "its last move did not succeed": timers.backs_off(doc, [gang.name], tick.now),
        "it moved recently": damped and timers.dwells(doc, [gang.name], tick.now),
        "the budget is spent": damped and timers.budget_is_spent(doc, tick.now),
    }
    return next((f"autoreform waits, as {why}; {command} now" for why, holds in waits.items() if holds), None)


def _store(tick: Tick, gang: Gang, proposal: Proposal | None) -> None:
    if gang.group.proposal == proposal:
        return
    edit = tick.edit().put(replace(gang.group, proposal=proposal))
    if proposal is None and gang.group.proposal:
        text = f"{gang.name} is no longer proposed for {listed(gang.group.proposal.members)}"
        tick.happened(edit, "stays", text, (gang.name,), None)
    tick.stage(edit)


def _commit(tick: Tick, gang: Gang, proposal: Proposal) -> None:
    group = committed(gang.group, proposal)
    edit = tick.edit().put(group).expect(Control.key_of(), gang.program.key)
    if gang.ranks:
        tick.happened(edit, "group_reforming", reforming_text(group), (gang.name,), None)
    tick.stage(edit)
