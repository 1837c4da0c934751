"""How good a member is for a replica. Arrays broadcast; their first axis is (cpu, memory)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.member_table import Floats, MemberTable
from meshctl.sched.view.unit_replica import Rules, UnitReplica

CROWDED_ABOVE = 0.85
CROWDING_SLOPE = 3.0
MAX_CROWDING = 0.6
PREFER_BONUS = 0.25
BUSY_FACTOR = 0.4
MIN_SCORE = 0.001
DECIMALS = 9  # equal members must tie exactly
CLEARLY = 1e-8  # scores are rounded, so one must pass a mark by more than that


class Terms(NamedTuple):
    use: Floats  # without the replica; its last axis is (cpu, memory)
    headroom: Floats
    crowding: Floats
    score: Floats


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
    score = np.maximum((1 + headroom - crowding + bonus) * (1 - busy * (1 - BUSY_FACTOR)), MIN_SCORE)
    return Terms(use.T, headroom, crowding, score.round(DECIMALS))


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
                used[table.slot[member]] -= (booking.amounts.demand_millicores / 1000, booking.amounts.demand_mem)
    demand = np.array(replica.demand)[:, None]
    mix = size_and_mix(table, demand)[1]
    bonus, busy = prefer_bonus(table, replica.rules), table.busy * replica.minds_owner
    return terms(demand, mix, used.T, table.capacity.T, bonus, busy)
