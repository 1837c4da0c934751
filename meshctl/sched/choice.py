"""The best member for one parcel: filter, then rank."""

from typing import NamedTuple

import numpy as np

from meshctl.sched.filter import Rejections, rejections, summary
from meshctl.sched.parcel import Parcel
from meshctl.sched.score import parcel_terms
from meshctl.sched.topsis import topsis_scores
from meshctl.sched.world import World


class Choice(NamedTuple):
    member: str | None
    score: float
    rejections: Rejections

    def why_not(self, world: World, besides: str | None = None) -> str:
        return summary(world.fleet, self.rejections, besides)


def choose(world: World, parcel: Parcel, now: float, *, besides: str | None = None, first: bool = False) -> Choice:
    """`first`: the parcel has no member yet, so `placement` applies."""
    fleet = world.fleet
    found = rejections(world, parcel, now)
    allowed = found == 0
    if besides in fleet.slot:
        allowed[fleet.slot[besides]] = False
    if not allowed.any():
        return Choice(None, 0.0, found)
    if world.kept:  # if it can, it stays out of the way of those that wait
        elsewhere = allowed.copy()
        elsewhere[[fleet.slot[member] for member in world.kept if member in fleet.slot]] = False
        allowed = elsewhere if elsewhere.any() else allowed
    by_topsis = first and world.doc.policy.placement == "topsis"
    scores = topsis_scores(fleet, parcel) if by_topsis else parcel_terms(world, parcel).score
    best = int(np.where(allowed, scores, -1).argmax())
    return Choice(fleet.names[best], float(scores[best]), found)
