"""How good a member is for a replica. Arrays broadcast; their first axis is (cpu, memory)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meshctl.model.policy import Policy
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.member_table import Floats, MemberTable
from meshctl.sched.view.unit_replica import Rules, UnitReplica

CROWDED_ABOVE = 0.85
CROWDING_SLOPE = 3.0
MAX_CROWDING = 0.6
PREFER_BONUS = 0.25
# A move goes to a standby unless another member scores this much more.
STANDBY_MARGIN = 0.25
BUSY_FACTOR = 0.4
OVERFULL_BELOW = 0.4  # about what a member scores that is just full
# Outweighs any difference in headroom, as a multiple of the bonus.
HOME_PULL = 4.0
DECIMALS = 9  # equal members must tie exactly
CLEARLY = 1e-8  # scores are rounded, so one must pass a mark by more than that


class Terms(NamedTuple):
    use: Floats  # without the replica; its last axis is (cpu, memory)
    headroom: Floats
    crowding: Floats
    score: Floats

    def rank(self, pull: Floats) -> Floats:
        """What moves go by: the score, and the pull of a preferred member as long as the replica does not crowd it."""
        rank: Floats = self.score + pull * (self.crowding == 0)
        return rank


def size_and_mix(table: MemberTable, demand: Floats) -> tuple[Floats, Floats]:
    """`demand` has one column a replica."""
    parts = demand / table.mean_capacity[:, None]
    size = parts[0] + parts[1]
    return size, parts / size


def terms(demand: Floats, mix: Floats, used: Floats, capacity: Floats, bonus: Floats, busy: Floats | float) -> Terms:
    use, share = used / capacity, demand / capacity
    free = mix * (1 - use - share / 2)
    headroom = free[0] + free[1]
    after = use + share
    fullest = np.maximum(after[0], after[1])
    crowding = np.minimum(np.maximum(CROWDING_SLOPE * (fullest - CROWDED_ABOVE), 0), MAX_CROWDING)
    score = above_zero(1 + headroom - crowding + bonus) * (1 - busy * (1 - BUSY_FACTOR))
    return Terms(use.T, headroom, crowding, score.round(DECIMALS))


def above_zero(score: Floats) -> Floats:
    """Bends low scores toward zero. They keep their order, so that overfull members still rank."""
    if score.min(initial=OVERFULL_BELOW) >= OVERFULL_BELOW:
        return score
    bent = OVERFULL_BELOW**2 / (2 * OVERFULL_BELOW - np.minimum(score, OVERFULL_BELOW))
    return np.maximum(score, bent)


def home_pull(policy: Policy, rules: Rules, bonus: Floats) -> Floats:
    """A score is about 2. With a `min_gain` that the bonus alone cannot pass, the operator wants no such moves."""
    return bonus * (HOME_PULL if rules.homing and policy.min_gain < PREFER_BONUS / 2 else 0.0)


def prefer_bonus(table: MemberTable, rules: Rules) -> Floats:
    bonus = np.zeros(len(table.names))
    for term in rules.prefer:
        bonus += PREFER_BONUS * table.labelled(term)
    return bonus


def replica_terms(view: LeaderView, replica: UnitReplica, own: Sequence[str] = ()) -> Terms:
    """On every member, with its own use taken out where it is booked: that of the instances `own`, if given."""
    table = view.table
    used = table.used.copy(order="F")
    for id in own or replica.ids:
        for member, booking in view.books.entries.get(id, {}).items():
            if member in table.slot:
                used[table.slot[member]] -= booking.amounts.demand
    demand = np.array(replica.demand)[:, None]
    mix = size_and_mix(table, demand)[1]
    bonus, busy = prefer_bonus(table, replica.rules), table.busy * replica.minds_owner
    return terms(demand, mix, used.T, table.capacity.T, bonus, busy)
