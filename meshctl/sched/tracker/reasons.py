"""The reasons that are noted: why a candidate waits, and why a guest stays on a busy member."""

from collections.abc import Callable, Iterator
from functools import partial

from meshctl.model.notes import Kind
from meshctl.sched import causes
from meshctl.sched.moves.start import describe
from meshctl.sched.score.best_member import choose
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.candidates import Candidates
from meshctl.sched.tracker.lineup import Lineup, Waiting
from meshctl.sched.tracker.motives import Motive
from meshctl.sched.tracker.movables import Movables, why_fixed
from meshctl.sched.tracker.waits import describe_wait
from meshctl.sched.view.units import anchor_of

# Slow candidates compete for the same room, so few of them move. No more are noted while this many waits stand noted.
MOST_SLOW_NOTED = 3

_KINDS: dict[str, Kind] = {"hold": "holding", "dwell": "dwell", "budget": "budget"}
_QUEUED = causes.of_candidate("queue")
_STILL_QUEUED = Explanation("waiting", _QUEUED, str)  # no text, as it is not noted again
_Noted = dict[str, str]  # the cause of each wait that stands noted, by anchor


def explain_candidates(tick: Tick, movables: Movables, lineup: Lineup, waits_for: Callable[[Waiting], str]) -> None:
    noted = _noted_waits(tick)
    if noted or not lineup.is_all_slow(tick.now):
        _explain_waits(tick, lineup.listed, noted, waits_for)
    _explain_stays(tick, movables, lineup.found, noted)


def _explain_waits(tick: Tick, listed: list[Waiting], noted: _Noted, waits_for: Callable[[Waiting], str]) -> None:
    costs = timers.moves_cost(tick.policy)
    for waiting in _likely_to_move(tick, listed, noted) if costs else listed:
        (replica, source), wait = waiting.movable, waits_for(waiting)
        pays = costs and waiting.motive is Motive.BALANCE
        cause = causes.of_candidate(f"{wait}{' to pay' * pays} on {source}")
        text = partial(_wait_text, tick, waiting, wait)
        tick.explain(replica.anchor, Explanation(_KINDS.get(wait, "waiting"), cause, text, source))


def _likely_to_move(tick: Tick, listed: list[Waiting], noted: _Noted) -> Iterator[Waiting]:
    """And those whose wait has been noted already. One move often ends the gain of the others on its member."""
    room, sources = MOST_SLOW_NOTED - len(noted), set()
    for waiting in listed:
        (replica, source), motive = waiting.movable, waiting.motive
        if motive is Motive.BALANCE and replica.anchor not in noted:
            if room > 0 and source not in sources and timers.likely_at(waiting.since, waiting.hold_until) <= tick.now:
                room -= 1
                yield waiting
        elif motive is Motive.BALANCE:
            if noted[replica.anchor] != _QUEUED:
                yield waiting
        elif motive is not Motive.RELIEF or source not in sources or replica.anchor in noted:
            yield waiting
        sources.add(source)


def _noted_waits(tick: Tick) -> _Noted:
    reasons = ((name, tick.doc.histories[name].reason) for name in tick.view.explained)
    return {name: reason.cause for name, reason in reasons if reason and causes.is_of_candidate(reason)}


def _wait_text(tick: Tick, waiting: Waiting, waits_for: str) -> str:
    name = describe(tick, waiting.movable.replica.programs, waiting.movable.replica.index)
    return f"{name} {describe_wait(tick.doc, waiting.record(waits_for), tick.now)}"


def _explain_stays(tick: Tick, movables: Movables, found: Candidates, noted: _Noted) -> None:
    """For those that have been explained before, and for guests on a busy machine, whose owner sees them stay."""
    guests = _guests_of_busy_members(tick)
    unexplained = (noted.keys() | guests.keys()) - tick.explanations.keys()
    if not unexplained:
        return
    rows, leaving = set(found.row.tolist()), set(found.row[found.unwelcome].tolist())
    for anchor in unexplained:
        own = movables.rows.get(anchor, ())
        if noted.get(anchor) == _QUEUED and not rows.isdisjoint(own):
            tick.explain(anchor, _STILL_QUEUED)
        elif row := (rows if anchor in noted else leaving).intersection(own):
            text = f"{anchor} would gain from a move, and waits behind more pressing ones"
            tick.explain(anchor, Explanation("waiting", _QUEUED, text.__str__, movables.at[row.pop()].source))
        elif anchor in guests:
            _explain_guest(tick, movables, anchor, guests[anchor])


def _guests_of_busy_members(tick: Tick) -> dict[str, str]:
    """By anchor: the first busy member that it is on."""
    doc, table = tick.doc, tick.view.table
    guests: dict[str, str] = {}
    for member in filter(doc.is_up, (table.names[slot] for slot in table.busy.nonzero()[0].tolist())):
        for id, instance in doc.in_use_on(member).items():
            if instance.reservation and id not in doc.move_of and instance.program in doc.programs:
                guests.setdefault(anchor_of(doc, instance.program), member)
    return guests


def _explain_guest(tick: Tick, movables: Movables, anchor: str, member: str) -> None:
    if anchor in tick.view.lockstep:
        return
    fixed = why_fixed(tick.view, anchor)
    here = [each.replica for each in movables.of(anchor) if each.source == member]
    just_left = any(each.ident in tick.doc.move_of for each in tick.doc.replicas_of(anchor).values())
    if not fixed and (just_left or not here):  # replicas move one at a time
        return

    def text() -> str:
        why = fixed or (None if here[0].minds_owner else 'it has on_owner = "stay"')
        if why is None:
            choice = choose(tick.view, here[0], tick.now, besides=member)
            why = "no member is better by min_gain" if choice.member else choice.why_not(tick.view, member)
        return f"{anchor} stays on {member}, which is busy: {why}"

    tick.explain(anchor, Explanation("stays", fixed or "nowhere better", text, member))
