"""Candidates whose best member is ruled out by another instance or by a failure there, and where they go instead.

The search leaves such conflicts out, as they rule out few members, and each takes a long look. Owners and relief get
that look at every tick. Of the others, of which a large mesh has thousands, a few do in turn, and the rest keep their
last result. The tracker checks a move once more as it starts it.
"""

import numpy as np

from meshctl.sched.score.best_member import choose
from meshctl.sched.score.filter import conflicts
from meshctl.sched.score.terms import prefer_bonus
from meshctl.sched.tracker import timers
from meshctl.sched.tracker.candidates import Candidates
from meshctl.sched.tracker.motives import Motive
from meshctl.sched.tracker.movables import Movables
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.member_table import Indices, MemberTable

MOST_LOOKS = 32
_DETOUR = np.dtype([("taken", bool), ("target", np.intp), ("there", float), ("rank", float), ("prefers", bool)])
_NO_DETOUR = (False, 0, 0.0, 0.0, False)


class Detours:
    def __init__(self, movables: Movables) -> None:
        self._movables = movables
        self._table: MemberTable | None = None  # whose slots the targets are
        self._by_row = np.zeros(0, _DETOUR)
        self._looked_at = np.zeros(0)
        self._last: tuple[Candidates, Candidates] | None = None  # what came in and went out

    def doubt(self, row: int) -> None:
        """It is looked at next."""
        self._looked_at[row] = -np.inf

    def applied(self, view: LeaderView, found: Candidates, now: float) -> Candidates:
        """The same object as last time, if nothing has changed."""
        count = len(self._movables.figures.unit)
        if view.table is not self._table or count != len(self._by_row):
            self._table, self._last = view.table, None
            self._by_row, self._looked_at = np.zeros(count, _DETOUR), np.full(count, -1.0)
        doubtful = self._movables.figures.may_conflict[found.row].nonzero()[0]
        if not len(doubtful):
            return found
        for position in self._due(view, found, doubtful).tolist():
            row = int(found.row[position])
            detour = self._look(view, row, int(found.target[position]), now)
            if detour != self._by_row[row].item():
                self._by_row[row], self._last = detour, None
            self._looked_at[row] = now
        if self._last is None or self._last[0] is not found:
            self._last = found, self._rerouted(found, doubtful[self._by_row["taken"][found.row[doubtful]]])
        return self._last[1]

    def _due(self, view: LeaderView, found: Candidates, doubtful: Indices) -> Indices:
        """The longest since their last look first, and then the greatest benefit."""
        if len(doubtful) <= MOST_LOOKS or not timers.moves_cost(view.doc.policy):
            return doubtful
        urgent = found.motive[doubtful] <= Motive.RELIEF.value
        slow = doubtful[~urgent]
        order = np.lexsort((-found.benefit[slow], self._looked_at[found.row[slow]]))
        return np.concatenate([doubtful[urgent], slow[order[:MOST_LOOKS]]])

    def _look(self, view: LeaderView, row: int, target: int, now: float) -> tuple[bool, int, float, float, bool]:
        table, (replica, source) = view.table, self._movables.at[row]
        if table.names[target] not in conflicts(view, replica, now):
            return _NO_DETOUR
        choice, bonus = choose(view, replica, now, besides=source), prefer_bonus(table, replica.rules)
        target = table.slot[choice.member or source]
        return True, target, choice.score, choice.rank, bool(bonus[target] > bonus[table.slot[source]])

    def _rerouted(self, found: Candidates, positions: Indices) -> Candidates:
        if not len(positions):
            return found
        detours, gains = self._by_row[found.row[positions]], np.ones(len(found.row), dtype=bool)
        target, there, prefers = found.target.copy(), found.there.copy(), found.prefers.copy()
        target[positions], there[positions], prefers[positions] = (
            detours["target"],
            detours["there"],
            detours["prefers"],
        )
        gains[positions] = (detours["rank"] > found.needed[positions]) & (detours["target"] != found.source[positions])
        return found._replace(target=target, there=there, prefers=prefers).take(np.flatnonzero(gains))
