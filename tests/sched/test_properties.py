"""What holds in any mesh. The checks read the document and the moves, and share no code with the scheduler.

MESHCTL_SEEDS=N tries more meshes.
"""

import json
import os
import random
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from meshctl.sim.ledger import Ledger
from meshctl.sim.reading import scenario_of
from meshctl.sim.simulation import simulate
from tests.sched.meshes import instants, random_mesh, with_groups

SEEDS = range(int(os.environ.get("MESHCTL_SEEDS", "8")))


def played(mesh):
    return simulate(scenario_of(mesh, "random"))


def booked_by_member(doc):
    booked = defaultdict(list)
    for id, instance in doc.instances.items():
        move = doc.move_of.get(id)
        for member in (move.source, move.target) if move else (instance.holder,):
            if instance.reservation:
                booked[member].append(instance)
    return booked


def draw(watts, member):
    return watts.get(member.labels["class"], watts.get("default", float("inf"))) if isinstance(watts, dict) else watts


def check_member(doc, member, instances):
    policy, reservations = doc.policy, [each.reservation for each in instances]
    assert sum(each.cpu for each in reservations) <= member.cpu * (1 - policy.reserve) * policy.cpu_overcommit + 1e-9
    assert sum(each.mem for each in reservations) <= member.mem * (1 - policy.reserve) * policy.mem_overcommit + 1
    assert member.watts is None or sum(draw(each.watts, member) for each in reservations) <= member.watts
    assert max(Counter(port for each in reservations for port in each.ports).values(), default=1) == 1
    names = [each.program for each in instances if not doc.programs[each.program].removed]
    assert len(set(names)) == len(names)
    assert not any(set(doc.programs[name].spec.apart_from) & set(names) for name in names)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_booked_past_its_limit(seed):
    for simulation in instants(with_groups(random_mesh(seed), seed) if seed % 2 else random_mesh(seed)):
        doc = simulation.ledger.doc
        assert doc.instances
        assert len(doc.moves) <= doc.policy.max_in_flight
        for name, instances in booked_by_member(doc).items():
            check_member(doc, doc.members[name], instances)


@pytest.mark.parametrize("seed", sorted({*SEEDS, 15}))  # in that one, a member has room for only some of the ranks
def test_under_constant_load_the_mesh_comes_to_rest(seed):
    mesh = random_mesh(seed, programs=20, duration=400, events=0, anywhere=True)
    mesh = with_groups(mesh, seed) if seed % 2 else mesh
    mesh["policy"] |= {"dwell": 0, "hold": 0, "moves_per_min": 1000, "min_gain": 0.01, "cpu_overcommit": 3}
    result = played(mesh)
    if not result.moves:
        pytest.skip("this mesh began at rest")
    assert max(note.time for note in result.notes) < 300


@pytest.mark.parametrize("seed", SEEDS)
def test_under_constant_load_the_default_policy_comes_to_rest(seed):
    mesh = random_mesh(seed, programs=20, duration=12 * 3600, events=0, anywhere=True)
    mesh = with_groups(mesh, seed) if seed % 2 else mesh
    *_, simulation = instants(mesh | {"policy": {"tick": "5m"}})
    doc = simulation.ledger.doc
    assert not doc.moves
    assert all(each.waits_for == "hold" and each.motive == "balance" for each in doc.candidate_list.candidates)
    assert max((each.moved_at or 0 for each in doc.histories.values()), default=0) < 6 * 3600


@pytest.mark.parametrize("seed", SEEDS)
def test_automatic_moves_keep_to_the_budget_and_the_dwell(seed):
    mesh = random_mesh(seed, duration=240, events=50, anywhere=True)
    mesh["policy"] |= {"min_gain": 0.01, "dwell": 45, "moves_per_min": 2, "cpu_overcommit": 3}
    mesh["events"] = [event for event in mesh["events"] if event.get("do") != "sched pause"]
    result = played(mesh)
    moves, starts = result.moves, [note.text for note in result.notes if note.kind == "move_started"]
    assert moves
    for count, (move, text) in enumerate(zip(moves, starts, strict=True)):
        if not (move.forced or f"{move.source} is busy" in text):
            assert sum(move.at_s - each.at_s < 60 for each in moves[:count] if not each.forced) < 2
    for name in mesh["programs"]:
        own = [move for move in moves if name in move.programs]
        assert all(later.forced or later.at_s - earlier.at_s >= 45 for earlier, later in pairwise(own))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_order_of_the_input_changes_nothing(seed, monkeypatch):
    mesh, rng = with_groups(random_mesh(seed), seed) if seed % 4 else random_mesh(seed), random.Random(seed)
    first = played(mesh)

    def shuffled(items):
        return rng.sample(list(items), len(items))

    def latest_of_each_key(changes):
        return shuffled({change.key: change for change in changes}.values())

    changes_for, listing = Ledger.changes_for, Ledger.listing
    monkeypatch.setattr(Ledger, "changes_for", lambda *arguments: latest_of_each_key(changes_for(*arguments)))
    monkeypatch.setattr(Ledger, "listing", lambda ledger: shuffled(listing(ledger)))
    mesh |= {key: dict(shuffled(mesh[key].items())) for key in ("members", "programs")}
    second = played(mesh | {"events": shuffled(mesh["events"])})
    assert (second.notes, second.places) == (first.notes, first.places)


def test_the_hash_seed_changes_nothing(tmp_path):
    files = [tmp_path / f"{seed}.json" for seed in range(4)]
    for seed, file in enumerate(files):
        file.write_text(json.dumps(with_groups(random_mesh(seed, anywhere=seed % 2), seed)))

    def results(hash_seed):
        command = [sys.executable, "-m", "meshctl", "sim", "--json", *files]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, timeout=120)
        return [json.loads(line) | {"tick_ms": None} for line in output.splitlines()]

    first = results("1")
    assert any(result["moves"] for result in first)
    assert results("2") == first
