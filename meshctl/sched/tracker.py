"""Candidates: units that would gain from a move, and the timers and budget that hold them back."""

import heapq
from typing import NamedTuple

from meshctl.model.leading import Board, Candidate
from meshctl.model.notes import Kind
from meshctl.model.quantities import format_duration
from meshctl.sched.choice import choose
from meshctl.sched.movables import Movables, why_fixed
from meshctl.sched.search import Gain, gains
from meshctl.sched.starting import begin_move, describe, has_free_slot
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.units import anchor_of

BOARD_SIZE = 50
# Each start is followed by a new search, so this bounds the length of a tick.
MAX_STARTS_A_TICK = 32


class _Timers(NamedTuple):
    hold_until: float
    dwell_until: float
    backoff_until: float


class Tracker:
    def __init__(self) -> None:
        self.movables = Movables()
        self._since: dict[str, tuple[str, float]] = {}  # by anchor: the source, and since when it is a candidate
        self._waiting: list[tuple[Gain, _Timers, str]] = []

    def update(self, tick: Tick) -> None:
        self.movables.refresh(tick.world)
        found = gains(tick.world, self.movables.units.values(), tick.now)
        before, self._since, self._waiting = self._since, {}, []
        ready = []
        for gain in found:
            since = before.get(gain.parcel.anchor)
            self._since[gain.parcel.anchor] = since if since and since[0] == gain.source else (gain.source, tick.now)
            timers = self._timers(tick, gain)
            if max(timers) <= tick.now:
                ready.append(gain)
            else:
                self._wait(tick, gain, timers, _timer_cause(timers, tick.now))
        left = self._start(tick, ready)
        cause = _mesh_wide_cause(tick) or "slot"
        for gain in left:
            self._wait(tick, gain, self._timers(tick, gain), cause)
        self._explain_stayers(tick)

    def board(self, tick: Tick) -> Board:
        first = heapq.nsmallest(BOARD_SIZE, self._waiting, key=lambda each: _urgency(tick, each[0]))
        candidates = [
            Candidate(g.parcel.anchor, g.parcel.index, g.source, g.target, g.gain, t.hold_until, t.dwell_until, cause)
            for g, t, cause in first
        ]
        return Board(tuple(candidates), len(self._waiting))

    @property
    def candidate_count(self) -> int:
        return len(self._waiting)

    def _timers(self, tick: Tick, gain: Gain) -> _Timers:
        dwell_until = backoff_until = 0.0
        for name in gain.parcel.programs:
            if track := tick.doc.tracks.get(name):
                if track.moved_at is not None:
                    dwell_until = max(dwell_until, track.moved_at + tick.policy.dwell)
                backoff_until = max(backoff_until, track.backoff_until or 0.0)
        return _Timers(self._since[gain.parcel.anchor][1] + tick.policy.hold, dwell_until, backoff_until)

    def _start(self, tick: Tick, ready: list[Gain]) -> list[Gain]:
        """Books each move before it chooses the next. Returns the ready candidates that are left."""
        for _ in range(MAX_STARTS_A_TICK):
            if not ready or _mesh_wide_cause(tick):
                break
            first = min(ready, key=lambda gain: _urgency(tick, gain))
            target = choose(tick.world, first.parcel, tick.now, besides=first.source).member or first.target
            tick.commit(begin_move(tick, first.parcel, first.source, target, _why(tick, first), forced=False))
            units = [self.movables.units[gain.parcel.anchor] for gain in ready if gain is not first]
            ready = [g for g in gains(tick.world, units, tick.now) if self._since[g.parcel.anchor][0] == g.source]
        return ready

    def _wait(self, tick: Tick, gain: Gain, timers: _Timers, cause: str) -> None:
        self._waiting.append((gain, timers, cause))

        def text() -> str:
            name = describe(tick, gain.parcel.programs, gain.parcel.index)
            return f"{name} would gain {gain.gain:.0%} on {gain.target}; {_detail(tick, cause, timers)}"

        tick.explain(gain.parcel.anchor, Explanation(_KINDS[cause], f"candidate {cause}", text, gain.source))

    def _explain_stayers(self, tick: Tick) -> None:
        """An owner who sees guests stay on a busy machine will want to know why."""
        doc, fleet = tick.doc, tick.world.fleet
        for slot in fleet.busy.nonzero()[0].tolist():
            member = fleet.names[slot]
            for id, instance in sorted(doc.held_by(member).items()):
                anchor = anchor_of(doc, instance.program)
                stays = instance.reservation and doc.is_up(member) and id not in doc.move_of
                if stays and anchor in doc.programs and anchor not in tick.explanations:
                    self._explain_stayer(tick, anchor, member)

    def _explain_stayer(self, tick: Tick, anchor: str, member: str) -> None:
        fixed = why_fixed(tick.world, anchor)
        here = [each.parcel for each in self.movables.units.get(anchor, ()) if each.source == member]
        if not fixed and not here:
            return

        def text() -> str:
            why = fixed or (None if here[0].minds_owner else 'it has on_owner = "stay"')
            if why is None:
                choice = choose(tick.world, here[0], tick.now, besides=member)
                why = "no member is better by min_gain" if choice.member else choice.why_not(tick.world, member)
            return f"{anchor} stays on {member}, which is busy: {why}"

        tick.explain(anchor, Explanation("stays", fixed or "nowhere better", text, member))


_KINDS: dict[str, Kind] = {
    "hold": "holding",
    "dwell": "dwell",
    "backoff": "waiting",
    "pause": "waiting",
    "budget": "budget",
    "slot": "waiting",
}


def _timer_cause(timers: _Timers, now: float) -> str:
    return "hold" if timers.hold_until > now else "dwell" if timers.dwell_until > now else "backoff"


def _mesh_wide_cause(tick: Tick) -> str | None:
    if tick.doc.control.paused:
        return "pause"
    if len(tick.doc.tally.started_in_last_minute(tick.now)) >= tick.policy.moves_per_min:
        return "budget"
    return None if has_free_slot(tick) else "slot"


def _detail(tick: Tick, cause: str, timers: _Timers) -> str:
    hold, dwell, backoff = (format_duration(round(max(until - tick.now, 0), 1)) for until in timers)
    return {
        "hold": f"it moves if that holds for {hold}",
        "dwell": f"it moved recently, and dwells for another {dwell}",
        "backoff": f"its last move did not succeed, so it backs off for {backoff}",
        "pause": "it would move now, but the mesh is paused",
        "budget": f"the budget of {tick.policy.moves_per_min} moves a minute is spent",
        "slot": f"it waits for a free slot (max_in_flight is {tick.policy.max_in_flight})",
    }[cause]


def _urgency(tick: Tick, gain: Gain) -> tuple[bool, float, str]:
    return tick.doc.busy_reason(gain.source) is None, -gain.benefit, gain.parcel.anchor


def _why(tick: Tick, gain: Gain) -> str:
    if busy := tick.doc.busy_reason(gain.source):
        return f"{gain.source} is busy ({busy})"
    return f"it scores {gain.gain:.0%} better than on {gain.source}"
