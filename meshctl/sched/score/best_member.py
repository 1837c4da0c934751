"""The best member for one replica: filter, then rank."""

from typing import NamedTuple

import numpy as np

from meshctl.sched.score.filter import Rejections, rejections, summary
from meshctl.sched.score.terms import STANDBY_MARGIN, home_pull, prefer_bonus, replica_terms
from meshctl.sched.score.topsis import topsis_scores
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.unit_replica import UnitReplica


class Choice(NamedTuple):
    member: str | None
    score: float
    rejections: Rejections
    rank: float = 0.0

    def why_not(self, view: LeaderView, besides: str | None = None) -> str:
        return summary(view.table, self.rejections, besides)


def choose(
    view: LeaderView,
    replica: UnitReplica,
    now: float,
    *,
    besides: str | None = None,
    first: bool = False,
    least: float = 0.0,
) -> Choice:
    """`first`: the replica has no member yet, so `placement` applies. A standby is favoured only above `least`."""
    table = view.table
    found = rejections(view, replica, now)
    allowed = found == 0
    if besides in table.slot:
        allowed[table.slot[besides]] = False
    if not np.count_nonzero(allowed):
        return Choice(None, 0.0, found)
    if view.kept:  # if it can, it stays out of the way of those that wait
        elsewhere = allowed.copy()
        elsewhere[[table.slot[member] for member in view.kept if member in table.slot]] = False
        allowed = elsewhere if elsewhere.any() else allowed
    if first and view.doc.policy.placement == "topsis":
        scores = ranks = topsis_scores(table, replica)
    else:
        terms = replica_terms(view, replica)
        scores = ranks = terms.score
        if replica.rules.homing:
            ranks = terms.rank(home_pull(view.doc.policy, replica.rules, prefer_bonus(table, replica.rules)))
    best = int(np.where(allowed, ranks, -1).argmax())
    if standbys := [slot for name in replica.standbys if (slot := table.slot.get(name)) is not None and allowed[slot]]:
        standby = max(standbys, key=ranks.__getitem__)
        best = standby if ranks[standby] > max(least, ranks[best] - STANDBY_MARGIN) else best
    return Choice(table.names[best], float(scores[best]), found, float(ranks[best]))
