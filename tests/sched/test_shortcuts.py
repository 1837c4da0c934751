"""What the scheduler does to be quick gives the same answers as the slow way."""

import os

import numpy as np
import pytest

from meshctl.model.moves import Move
from meshctl.sched.hardware.allotting import Ask
from meshctl.sched.members.standings import Standings
from meshctl.sched.score.filter import rejections
from meshctl.sched.tracker import detours, pruning
from meshctl.sched.tracker.candidates import Searcher
from meshctl.sched.tracker.movables import Movables
from meshctl.sched.view.books import NOTHING, Books
from meshctl.sched.view.leader_view import LeaderView
from tests.sched.meshes import instants, random_mesh, with_hardware

SEEDS = range(int(os.environ.get("MESHCTL_SEEDS", "6")))


def books_of(doc):
    books = Books()
    for id in doc.instances:
        books.update(doc, id)
    return books


def books_as_values(books):
    totals = {member: total for member, total in books.totals.items() if total != NOTHING}
    return books.entries, totals, {port: holders for port, holders in books.ports.items() if holders}


def table_as_values(table):
    columns = (table.capacity, table.used, table.reserved, table.room, table.condition, table.busy, table.mean_capacity)
    lacks = [table.shortages.of((ask,)) for ask in (Ask(230, 0, 0), Ask(70, 0, 0), Ask(0, 1, 0))]
    return table.names, [column.tolist() for column in (*columns, *lacks)]


def movables_as_values(view, movables):
    movables.refresh(view)
    assert movables.all_rows().tolist() == sorted(movables.at)
    figures = sorted(set(movables.figures._fields) - {"source", "rules", "unit"})  # those go by order of arrival
    return {
        anchor: (movables.of(anchor), [getattr(movables.figures, figure)[..., rows].tolist() for figure in figures])
        for anchor, rows in movables.rows.items()
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_the_view_kept_by_changes_equals_a_rebuild(seed):
    view, movables = LeaderView(), Movables()
    mesh = random_mesh(seed, events=40, anywhere=seed % 2)
    for simulation in instants(mesh if seed % 3 else with_hardware(mesh, seed)):
        # The leader's own view has also been through each tick's edits and their undoing.
        leaders = simulation.leader.scheduler.view
        assert books_as_values(leaders.books) == books_as_values(books_of(leaders.doc))
        rebuilt = LeaderView(leaders.doc.entries.values())
        rebuilt.silent |= leaders.silent
        assert table_as_values(leaders.table) == table_as_values(rebuilt.table)
        for change in view.doc.changes_to(list(leaders.doc.entries.values())):
            view.apply(change)
        assert movables_as_values(view, movables) == movables_as_values(rebuilt, Movables())


@pytest.mark.parametrize("seed", range(2))
def test_looking_at_the_members_that_are_due_equals_looking_at_all(seed, monkeypatch):
    def standings():
        mesh = random_mesh(seed, programs=2, events=40)
        return [(dict(each.ledger.doc.standings), set(each.leader.scheduler.view.silent)) for each in instants(mesh)]

    def never_settled(*arguments):
        update(*arguments)

    quick, update = standings(), Standings._update
    monkeypatch.setattr(Standings, "_update", never_settled)
    assert quick == standings()
    assert any(standing.sensed for by_member, _ in quick for standing in by_member.values())


def plain_terms(view, replica, slot, at_home):
    """The formulas of docs/scheduling.md, for one pair: the score, and the pull of a preferred member."""
    table, demand = view.table, replica.demand
    parts = [each / mean for each, mean in zip(demand, table.mean_capacity.tolist(), strict=True)]
    headroom, fullest = 0, 0
    for wanted, part, used, capacity in zip(
        demand, parts, table.used[slot].tolist(), table.capacity[slot].tolist(), strict=True
    ):
        use = (used - wanted * at_home) / capacity
        headroom += part / sum(parts) * (1 - use - wanted / capacity / 2)
        fullest = max(fullest, use + wanted / capacity)
    labels = view.doc.members[table.names[slot]].labels
    preferred = sum(f"{key}={value}" in replica.rules.prefer for key, value in labels.items())
    score = 1 + headroom - min(0.6, 3 * max(0, fullest - 0.85)) + 0.25 * preferred
    score = score if score >= 0.4 else 0.16 / (0.8 - score)
    if table.busy[slot] and replica.minds_owner:
        return score * 0.4, 0
    return score, preferred * (replica.rules.homing and fullest <= 0.85 and view.doc.policy.min_gain < 0.125)


def gains_of_every_pair(view, movables, now):
    gains, table = {}, view.table
    for anchor in movables.rows:
        placed = []
        for replica, source in movables.of(anchor):
            terms = plain_terms(view, replica, table.slot[source], True)
            welcome = not (table.busy[table.slot[source]] and replica.minds_owner)
            placed.append((welcome, round(sum(terms), 9), replica.index, terms, replica, source))
        welcome, _, index, (here, pull), replica, source = min(placed)
        allowed = [slot for slot in np.flatnonzero(rejections(view, replica, now) == 0) if table.names[slot] != source]
        best = max((plain_terms(view, replica, slot, False) for slot in allowed), key=sum, default=(0, 0))
        if sum(best) > (here * (1 + view.doc.policy.min_gain) + pull) * welcome:
            gains[anchor, index] = best[0] / here - 1
    return gains


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bounded_search_equals_scoring_every_pair(seed, monkeypatch):
    mesh = random_mesh(seed, members=50, programs=150, duration=20, events=20, anywhere=True)
    mesh["policy"] |= {"tick": 10, "moves_per_min": 3}
    *_, simulation = instants(mesh if seed % 3 else with_hardware(mesh, seed))
    at_rest = [entry for key, entry in simulation.ledger.doc.entries.items() if not key.startswith(Move.TABLE)]
    view, movables = LeaderView(at_rest), Movables()
    movables.refresh(view)
    monkeypatch.setattr(pruning, "_FEW_PAIRS", 0)
    monkeypatch.setattr(pruning, "_REPLICAS_AT_ONCE", 16)
    monkeypatch.setattr(detours, "MOST_LOOKS", 1000)
    found = detours.Detours(movables).applied(view, Searcher(movables).everywhere(view), 20)
    replicas = [movables.at[row].replica for row in found.row]
    gains = {(replica.anchor, replica.index): gain for replica, gain in zip(replicas, found.gain, strict=True)}
    assert len(gains) > 10
    assert gains == pytest.approx(gains_of_every_pair(view, movables, 20), rel=1e-5)
    for replica, source, target, there in zip(replicas, found.source, found.target, found.there, strict=True):
        assert target != source
        assert rejections(view, replica, 20)[target] == 0
        assert plain_terms(view, replica, target, False)[0] == pytest.approx(there)
