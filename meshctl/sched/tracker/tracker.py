"""Holds the candidates back, starts those that are ready, and lists the rest."""

import numpy as np

from meshctl.model.leading import Candidate, CandidateList
from meshctl.sched.members.owner_busy import rule_of, why_busy, with_rule
from meshctl.sched.moves.start import begin_move, has_free_slot
from meshctl.sched.score.best_member import choose
from meshctl.sched.score.terms import CLEARLY
from meshctl.sched.tick import Tick
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.candidates import Candidates, Searcher
from meshctl.sched.tracker.detours import Detours
from meshctl.sched.tracker.lineup import Lineup, Waiting
from meshctl.sched.tracker.motives import Motive, percent
from meshctl.sched.tracker.movables import Movables
from meshctl.sched.tracker.reasons import explain_candidates

# Each start is followed by a new search, so this bounds the length of a tick.
MAX_STARTS_A_TICK = 32
FEW_CANDIDATES = 10


class Tracker:
    def __init__(self) -> None:
        self.movables = Movables()
        self._searcher = Searcher(self.movables)
        self._detours = Detours(self.movables)
        self._lineup: Lineup | None = None
        self._mesh_wide: dict[bool, str | None] = {}  # what holds ready ones back, by whether an owner waits
        self._now = 0.0
        self.candidate_count = 0

    def update(self, tick: Tick) -> None:
        lineup = self._start(tick, self._find(tick))
        self._take_stock(tick, lineup)
        explain_candidates(tick, self.movables, lineup, self._waits_for)

    def look(self, tick: Tick) -> list[Candidate]:
        """The most pressing candidates. Nothing is started or noted."""
        self._take_stock(tick, self._find(tick))
        return list(self.candidate_list().candidates)

    def candidate_list(self) -> CandidateList:
        listed = self._lineup.listed if self._lineup else []
        return CandidateList(tuple(each.record(self._waits_for(each)) for each in listed), self.candidate_count)

    def list_can_wait(self, stored: CandidateList) -> bool:
        """A long list of slow candidates changes with every load report, and says little that is new."""
        is_long = min(self.candidate_count, stored.total) > FEW_CANDIDATES
        return (
            is_long
            and self._lineup is not None
            and self._lineup.is_all_slow(self._now)
            and all(each.motive == Motive.BALANCE.word for each in stored.candidates[:1])
        )

    def _take_stock(self, tick: Tick, lineup: Lineup) -> None:
        self._now, self.candidate_count = tick.now, len(lineup.found.row)
        if lineup.any_ready(tick.now):
            self._mesh_wide = {owner: _mesh_wide_cause(tick, for_owner=owner) for owner in (False, True)}

    def _waits_for(self, waiting: Waiting) -> str:
        return waiting.timer(self._now) or self._mesh_wide[waiting.motive is Motive.OWNER] or "turn"

    def _find(self, tick: Tick) -> Lineup:
        self.movables.refresh(tick.view)
        return self._lined_up(tick, self._searcher.everywhere(tick.view))

    def _lined_up(self, tick: Tick, found: Candidates) -> Lineup:
        found = _sparing_kept(tick, self._detours.applied(tick.view, found, tick.now))
        if self._lineup is None or found is not self._lineup.found:
            self._lineup = Lineup(tick, self.movables, found)
        return self._lineup

    def _start(self, tick: Tick, lineup: Lineup) -> Lineup:
        """Books each move before it chooses the next. Returns the candidates that are left."""
        for _ in range(MAX_STARTS_A_TICK):
            if not lineup.any_ready(tick.now) or _mesh_wide_cause(tick, for_owner=True):
                break
            first = lineup.first_ready(tick.now, only_for_owners=bool(_mesh_wide_cause(tick, for_owner=False)))
            if first is None:
                break
            (waiting,) = lineup.waiting([first])
            # Of members that tie, the search finds any, and this the first by name.
            (replica, source), needed = waiting.movable, lineup.found.needed[first] - CLEARLY
            choice = choose(tick.view, replica, tick.now, besides=source, least=needed)
            others = np.flatnonzero(lineup.found.row != lineup.found.row[first])
            if choice.member and choice.rank > needed:
                _begin(tick, waiting, choice.member)
                rest = self._searcher.among(tick.view, lineup.found.row[others])
            else:
                self._detours.doubt(lineup.found.row[first])
                rest = lineup.found.take(others)
            lineup = self._lined_up(tick, rest)
        return lineup


def _begin(tick: Tick, waiting: Waiting, target: str) -> None:
    replica, source = waiting.movable
    if busy := why_busy(tick.doc, source):
        why = with_rule(f"{source} is busy ({busy})", source, rule_of(tick.doc, source))
    elif waiting.motive == Motive.PREFER:
        why = f"it prefers {target}"
    else:
        why = f"it scores {percent(waiting.gain)} better than on {source}"
    tick.stage(begin_move(tick, replica, source, target, why, forced=False))


def _sparing_kept(tick: Tick, found: Candidates) -> Candidates:
    """A member that empties for a job that waits is not filled again, unless an owner needs the relief."""
    if not tick.view.kept:
        return found
    table = tick.view.table
    kept = np.isin(found.target, [table.slot[member] for member in tick.view.kept if member in table.slot])
    return found.take(np.flatnonzero(~kept | found.unwelcome))


def _mesh_wide_cause(tick: Tick, *, for_owner: bool) -> str | None:
    if tick.doc.control.paused:
        return "pause"
    if timers.budget_is_spent(tick.doc, tick.now) and not (for_owner and timers.owners_skip_budget(tick.policy)):
        return "budget"
    return None if has_free_slot(tick) else "slot"
