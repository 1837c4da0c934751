"""Broken rules, drains and making room, against searches that share no code with the scheduler.

MESHCTL_SEEDS=N tries more meshes.
"""

import os
import random
from itertools import combinations, product

import pytest
from msgspec.structs import replace

from meshctl.client.status import program_status
from meshctl.model.errors import BadInput
from meshctl.model.members import Report
from meshctl.model.process import Process
from meshctl.model.program_input import parse_program
from meshctl.sched.commands import operators
from meshctl.sched.explain import explain
from meshctl.sched.placement.first import Placer
from meshctl.sim.reading import scenario_of
from meshctl.sim.simulation import simulate
from tests.sched.test_guards import Mesh

SEEDS = range(int(os.environ.get("MESHCTL_SEEDS", "25")))
GANG = {"lockstep": True, "group_size": 2}
NO_MOVE_FOR_GAIN = {"min_gain": 100, "reserve": 0, "tick": 5}


def played(members, programs, events=(), duration=30, **policy):
    tables = {"sim": {"duration": duration}, "policy": NO_MOVE_FOR_GAIN | policy, "events": list(events)}
    result = simulate(scenario_of(tables | {"members": members, "programs": programs}, "random"))
    return result, {name: places[0].member for name, places in result.places.items() if places}


def some_members(rng, names, least=4):
    return {n: {"cpu": rng.randint(least, 9), "mem": "64GiB", "labels": [f"zone={rng.choice('xy')}"]} for n in names}


def some_programs(rng, count, *, most_cpu, rules):
    programs = {}
    for name in rng.sample("pqrstuvwxyz", count):
        keys = {"cpu": rng.randint(1, most_cpu)}
        if rng.random() < rules:
            keys[rng.choice(["require", "forbid"])] = [f"zone={rng.choice('xy')}"]
        programs[name] = keys | {"apart_from": [other for other in programs if rng.random() < rules]}
    return programs


def breaches(members, programs, at, name):
    keys, labels = programs[name], members[at[name]]["labels"]
    found = [term for term in keys.get("require", ()) if term not in labels]
    found += [term for term in keys.get("forbid", ()) if term in labels]
    beside = [other for other in at if other != name and at[other] == at[name]]
    return found + [o for o in beside if o in keys["apart_from"] or name in programs[o]["apart_from"]]


def fits(members, programs, at, name):
    used = sum(programs[other]["cpu"] for other in at if at[other] == at[name])
    return used <= members[at[name]]["cpu"] and not breaches(members, programs, at, name)


def starting_at(programs, at):
    return {name: keys | ({"on": [at[name]]} if name in at else {}) for name, keys in programs.items()}


@pytest.mark.parametrize("seed", sorted({*SEEDS, 123}))  # in that one, a move takes the only room of another
def test_no_broken_rule_is_left_while_one_move_could_mend_it(seed):
    rng = random.Random(seed)
    members, programs = some_members(rng, "abcd"), some_programs(rng, 8, most_cpu=3, rules=0.3)
    for keys in rng.sample(list(programs.values()), 2):
        keys["migrate"] = "never"
    start = {name: rng.choice("abc") for name in programs}
    result, at = played(
        members, starting_at(programs, start), duration=90, max_in_flight=rng.choice([1, 3]), moves_per_min=20
    )
    assert all(move.ok for move in result.moves)
    for name in (name for name in programs if breaches(members, programs, at, name)):
        if "migrate" not in programs[name]:
            assert not any(fits(members, programs, at | {name: member}, name) for member in members), name
        said = [note.text for note in result.notes if note.program == name and note.kind == "waiting"]
        assert any(key in said[-1] for key in ("require", "forbid", "apart_from")), name


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_as_few_programs_as_will_do_leave_a_member_on_which_they_clash(seed):
    rng = random.Random(seed)
    programs = {
        name: {"apart_from": keys["apart_from"]} for name, keys in some_programs(rng, 7, most_cpu=1, rules=0.4).items()
    }
    pairs = [{name, other} for name, keys in programs.items() for other in keys["apart_from"]]
    fewest = next(n for n in range(7) for going in combinations(programs, n) if all(pair & {*going} for pair in pairs))
    members = some_members(rng, "abcdefg")
    result, at = played(members, starting_at(programs, dict.fromkeys(programs, "a")))
    assert len(result.moves) == fewest
    assert not any(breaches(members, programs, at, name) for name in programs)


def tight_drain(rng):
    """There is room for all, but in few ways."""
    while True:
        members, programs = some_members(rng, "bcd"), some_programs(rng, rng.randint(3, 6), most_cpu=6, rules=0.1)
        ways = (dict(zip(programs, homes, strict=True)) for homes in product(members, repeat=len(programs)))
        if 0 < sum(all(fits(members, programs, at, name) for name in at) for at in ways) <= 4:
            return members, programs


@pytest.mark.parametrize("seed", SEEDS)
def test_a_drain_of_up_to_six_programs_ends_whenever_a_search_finds_room_for_all(seed):
    rng = random.Random(seed)
    members, programs = tight_drain(rng)
    members["a"] = {"cpu": 40, "mem": "64GiB", "labels": []}
    start, events = starting_at(programs, dict.fromkeys(programs, "a")), [{"at": 0, "do": "drain a"}]
    result, at = played(members, start, events, duration=15, max_in_flight=rng.choice([1, 3]))
    assert "a" not in at.values() and len(result.moves) == len(programs)
    assert all(fits(members, programs, at, name) for name in programs)


def fewest_moves_for(name, members, programs, at):
    """None if it takes more than two."""
    reached = [at]
    for moves in range(3):
        if any(fits(members, programs, each | {name: member}, name) for each in reached for member in members):
            return moves
        steps = [(each, other, member) for each in reached for other in at for member in members]
        steps = [(each | {other: to}, other) for each, other, to in steps if each[other] == at[other] != to]
        reached = [each for each, other in steps if fits(members, programs, each, other)]
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_gets_room_by_the_fewest_moves_if_two_will_do(seed):
    rng, moves = random.Random(seed), 0
    while moves != (1, 2, 2, None)[seed % 4]:
        members, programs = some_members(rng, "abc", least=6), some_programs(rng, 6, most_cpu=4, rules=0.1)
        at = {name: rng.choice("abc") for name in programs}
        programs["new"] = {"cpu": rng.randint(4, 8), "apart_from": rng.sample(sorted(at), rng.randrange(2))}
        is_sound = all(fits(members, programs, at, name) for name in at)
        moves = fewest_moves_for("new", members, programs, at) if is_sound else 0
    result, after = played(members, starting_at(programs, at), duration=15)
    assert (len(result.moves), "new" in after) == (moves or 0, moves is not None)


def test_programs_that_fit_nowhere_are_left_alone_until_load_or_the_books_could_let_them_in(monkeypatch):
    mesh = Mesh({"db": {"on": "a", "cpu": 7}}, "a")
    load = mesh.doc.loads["a"]
    mesh.ledger.put(replace(load, smooth_mem=12 << 30))
    for name, keys in {"wide": {"cpu": 7}, "deep": {"mem": "8GiB"}, "gang": GANG}.items():
        mesh.ledger.put(replace(Mesh({"p": keys}).doc.programs["p"], name=name))
    assert mesh.kinds(1) + mesh.kinds(2) == ["unplaced"] * 3
    with monkeypatch.context() as patch:
        patch.delattr(Placer, "place_unit")
        mesh.ledger.put(replace(load, smooth_mem=11 << 30))
        assert mesh.kinds(3) == [] and mesh.doc.why("deep") == "deep has no place: a: not enough free memory"
    mesh.ledger.put(load)
    assert mesh.kinds(4) == ["placed"]
    mesh.ledger.commit(operators.stop(mesh.doc, "db"))
    mesh.ledger.put(replace(mesh.doc.instances["db:0"], active=False))
    assert mesh.kinds(5) == ["placed"]


def test_a_changed_label_forces_a_move():
    mesh = Mesh({"db": {"on": "a", "forbid": ["old=yes"]}})
    mesh.ledger.put(replace(mesh.doc.members["a"], labels={"old": "yes"}))
    assert mesh.kinds(1) == ["move_started"]


def test_status_shows_a_program_on_every_member_as_stopped_for_the_drain():
    mesh = Mesh({"agent": {"replicas": "all", "on": ["a", "b"]}})
    mesh.ledger.commit(operators.drain(mesh.doc, "a"))
    mesh.kinds(1)
    mesh.ledger.put(replace(mesh.doc.instances["agent:0"], active=False))
    drained = program_status(mesh.doc, mesh.doc.programs["agent"]).instances[0]
    assert (drained.state, drained.reason) == ("stopped", "stopped for the drain of a")


def test_a_replica_that_is_not_ready_keeps_the_others_from_a_move_for_gain():
    programs = {"web": {"replicas": 2, "cpu": 1, "on": ["a", "b"]}, "hog": {"cpu": 6, "pin": ["a"], "on": "a"}}
    mesh = Mesh(programs, "abc", move_cost=0)

    def report(state):
        mesh.ledger.put(Report("b", {"web:1": Process("web:1", "sim", 1, 1, state)}))

    report("backoff")
    assert "move_started" not in mesh.kinds(20)
    assert explain(mesh.doc, "web", 0).outlook.endswith("web has 1 running, and min_running is 1")
    report("running")
    assert "move_started" in mesh.kinds(21) + mesh.kinds(40)


@pytest.mark.parametrize(
    ("keys", "error"), [({"replicas": 2}, "3 is more than replicas, 2"), ({"lockstep": True, "group_size": 4}, "ranks")]
)
def test_a_min_running_that_cannot_hold_is_refused(keys, error):
    with pytest.raises(BadInput, match=f"min_running: .*{error}"):
        parse_program("web", {"command": ["web"], "min_running": 3} | keys)
