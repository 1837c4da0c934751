"""First placement by reservations alone, ranked as Proxmox VE's static scheduler does."""

import numpy as np

from meshctl.sched.score.terms import DECIMALS
from meshctl.sched.view.member_table import Floats, MemberTable
from meshctl.sched.view.unit_replica import UnitReplica

# RMS of CPU use, RMS of memory use, highest CPU use, highest memory use.
_WEIGHTS = np.array([1.0, 5.0, 2.0, 10.0])


def topsis_scores(table: MemberTable, replica: UnitReplica) -> Floats:
    """0 for members that are down."""
    scores, up = np.zeros(len(table.names)), table.up
    if not up.any():
        return scores
    before = table.reserved[up] / table.capacity[up]
    after = (table.reserved[up] + (replica.amounts.millicores / 1000, replica.amounts.mem)) / table.capacity[up]
    # The change is added last, so a replica that reserves nothing leaves all rows exactly equal.
    rms = np.sqrt(((before**2).sum(axis=0) + (after**2 - before**2)) / len(before))
    figures = 1 + np.hstack([rms, np.maximum(after, before.max(axis=0))])
    figures /= np.linalg.norm(figures, axis=0)
    to_best = np.linalg.norm((figures - figures.min(axis=0)) * _WEIGHTS, axis=1)
    to_worst = np.linalg.norm((figures - figures.max(axis=0)) * _WEIGHTS, axis=1)
    total = to_best + to_worst
    scores[up] = np.divide(to_worst, total, out=np.zeros_like(total), where=total > 0).round(DECIMALS)
    return scores
