"""What the scheduler does to be quick gives the same answers as the slow way."""

import os

import numpy as np
import pytest

from meshctl.sched import bounded
from meshctl.sched.allotting import Ask
from meshctl.sched.books import NOTHING, books_of
from meshctl.sched.filter import rejections
from meshctl.sched.movables import SOURCE, Movables
from meshctl.sched.search import Searcher
from meshctl.sched.world import World
from tests.sched.meshes import instants, random_mesh, with_hardware

SEEDS = range(int(os.environ.get("MESHCTL_SEEDS", "6")))


def books_as_values(books):
    totals = {member: total for member, total in books.totals.items() if total != NOTHING}
    return books.entries, totals, {port: holders for port, holders in books.ports.items() if holders}


def fleet_as_values(fleet):
    columns = (fleet.capacity, fleet.used, fleet.reserved, fleet.room, fleet.condition, fleet.busy, fleet.mean_capacity)
    lacks = [fleet.shortages.of((ask,)) for ask in (Ask(230, 0, 0), Ask(70, 0, 0), Ask(0, 1, 0))]
    return fleet.names, [column.tolist() for column in (*columns, *lacks)]


def movables_as_values(world, movables):
    movables.refresh(world)
    assert movables.all_rows().tolist() == sorted(movables.at)
    return {
        anchor: (movables.of(anchor), movables.figures[:SOURCE, rows].tolist())
        for anchor, rows in movables.rows.items()
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_the_view_kept_by_changes_equals_a_rebuild(seed):
    world, movables = World(), Movables()
    mesh = random_mesh(seed, events=40, anywhere=seed % 2)
    for simulation in instants(mesh if seed % 3 else with_hardware(mesh, seed)):
        # The leader's own view has also been through each tick's edits and their undoing.
        leaders = simulation.leader.scheduler.world
        assert books_as_values(leaders.books) == books_as_values(books_of(leaders.doc))
        rebuilt = World(leaders.doc.entries.values())
        rebuilt.silent |= leaders.silent
        assert fleet_as_values(leaders.fleet) == fleet_as_values(rebuilt.fleet)
        for change in world.doc.changes_to(list(leaders.doc.entries.values())):
            world.apply(change)
        assert movables_as_values(world, movables) == movables_as_values(rebuilt, Movables())


def plain_score(world, parcel, slot, at_home):
    """The formula of docs/scheduling.md, for one pair."""
    fleet, demand = world.fleet, parcel.demand
    parts = [each / mean for each, mean in zip(demand, fleet.mean_capacity.tolist(), strict=True)]
    headroom, fullest = 0, 0
    for wanted, part, used, capacity in zip(
        demand, parts, fleet.used[slot].tolist(), fleet.capacity[slot].tolist(), strict=True
    ):
        use = (used - wanted * at_home) / capacity
        headroom += part / sum(parts) * (1 - use - wanted / capacity / 2)
        fullest = max(fullest, use + wanted / capacity)
    labels = world.doc.members[fleet.names[slot]].labels
    preferred = sum(f"{key}={value}" in parcel.rules.prefer for key, value in labels.items())
    score = 1 + headroom - min(0.6, 3 * max(0, fullest - 0.85)) + 0.25 * preferred
    return max(0.001, score * (0.4 if fleet.busy[slot] and parcel.minds_owner else 1))


def gains_of_every_pair(world, movables, now):
    gains = {}
    for anchor in movables.rows:
        scored = [
            (round(plain_score(world, parcel, world.fleet.slot[source], True), 9), parcel.index, parcel, source)
            for parcel, source in movables.of(anchor)
        ]
        here, index, parcel, source = min(scored)
        allowed = [
            slot for slot in np.flatnonzero(rejections(world, parcel, now) == 0) if world.fleet.names[slot] != source
        ]
        gain = max((plain_score(world, parcel, slot, False) for slot in allowed), default=0) / here - 1
        if gain > world.doc.policy.min_gain:
            gains[anchor, index] = gain
    return gains


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bounded_search_equals_scoring_every_pair(seed, monkeypatch):
    mesh = random_mesh(seed, members=50, programs=150, duration=20, events=20, anywhere=True)
    mesh["policy"] |= {"tick": 10, "moves_per_min": 3}
    *_, simulation = instants(mesh if seed % 3 else with_hardware(mesh, seed))
    world, movables = World(simulation.ledger.doc.entries.values()), Movables()
    movables.refresh(world)
    monkeypatch.setattr(bounded, "_FEW_PAIRS", 0)
    monkeypatch.setattr(bounded, "_PARCELS_AT_ONCE", 16)
    found = Searcher(movables).everywhere(world, 20)
    parcels = [movables.at[row].parcel for row in found.row]
    gains = {(parcel.anchor, parcel.index): gain for parcel, gain in zip(parcels, found.gain, strict=True)}
    assert len(gains) > 10
    assert gains == pytest.approx(gains_of_every_pair(world, movables, 20), rel=1e-5)
    for parcel, source, target, there in zip(parcels, found.source, found.target, found.there, strict=True):
        assert target != source
        assert rejections(world, parcel, 20)[target] == 0
        assert plain_score(world, parcel, target, False) == pytest.approx(there)
