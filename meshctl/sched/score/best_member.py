"""The best member for one replica: filter, then rank."""

from typing import NamedTuple

import numpy as np

from meshctl.sched.score.filter import Rejections, rejections, summary
from meshctl.sched.score.terms import replica_terms
from meshctl.sched.score.topsis import topsis_scores
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.unit_replica import UnitReplica


class Choice(NamedTuple):
    member: str | None
    score: float
    rejections: Rejections

    def why_not(self, view: LeaderView, besides: str | None = None) -> str:
        return summary(view.table, self.rejections, besides)


def choose(
    view: LeaderView, replica: UnitReplica, now: float, *, besides: str | None = None, first: bool = False
) -> Choice:
    """`first`: the replica has no member yet, so `placement` applies."""
    table = view.table
    found = rejections(view, replica, now)
    allowed = found == 0
    if besides in table.slot:
        allowed[table.slot[besides]] = False
    if not allowed.any():
        return Choice(None, 0.0, found)
    if view.kept:  # if it can, it stays out of the way of those that wait
        elsewhere = allowed.copy()
        elsewhere[[table.slot[member] for member in view.kept if member in table.slot]] = False
        allowed = elsewhere if elsewhere.any() else allowed
    by_topsis = first and view.doc.policy.placement == "topsis"
    scores = topsis_scores(table, replica) if by_topsis else replica_terms(view, replica).score
    best = int(np.where(allowed, scores, -1).argmax())
    return Choice(table.names[best], float(scores[best]), found)
