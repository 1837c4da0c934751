import functools
import itertools
import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.hardware import Allocation, Gpu, NumaNode
from meshctl.model.members import Member
from meshctl.model.meshfile import MeshFile, parse_program
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Reservation
from meshctl.sched.commands.applying import apply
from meshctl.sched.hardware.allotting import Lack, allot
from meshctl.sched.hardware.cores import shared_pool
from meshctl.sched.placement.too_large import too_large
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.hardware import awaits_gpus
from meshctl.sim.reading import scenario_of
from meshctl.sim.result import to_json
from meshctl.sim.simulation import Simulation, simulate
from tests.sched.meshes import instants, random_mesh, with_hardware
from tests.support.seeding import document

SEEDS = range(int(os.environ.get("MESHCTL_SEEDS", "6")))
TWO_NODES = (NumaNode((0, 1), 10), NumaNode((2, 3), 20))


def member(*pieces, **fields):
    return Member("a", "a", len(pieces), 1 << 30, cores=dict(enumerate(pieces)), **fields)


def bind(on, *requests, mem=0):
    """Each is (id, cpu); a repeated id is a resize. Returns the last plan."""
    booked = {}
    for id, cpu in requests:
        given = allot(on, booked, {id: Reservation(cpu, mem, bind_cpus=True)})
        if isinstance(given, Lack):
            return given
        booked |= given
    return booked[id].cores


@pytest.mark.parametrize(
    ("on", "requests", "plan"),
    [
        (member(100, 100, 100), [("p", 2.3)], {0: 100, 1: 100, 2: 30}),
        (member(100), [("p", 0.29)], {0: 29}),
        (member(100, 100, 100), [("p", 1.3), ("q", 0.5)], {1: 50}),
        (member(100, 70, 40), [("p", 0.4)], {2: 40}),
        (member(100, 100, max_shared_cores=1), [("p", 0.6), ("q", 0.6)], Lack.CORES),
        (member(100, 100, max_shared_cores=1), [("p", 0.5), ("q", 0.5), ("r", 0.5)], Lack.CORES),
        (member(200), [("p", 2)], Lack.CORES),
        (member(150, 100, max_shared_cores=1), [("p", 1.5)], {0: 50, 1: 100}),
        (member(*[100] * 4, numa=TWO_NODES), [("p", 1), ("q", 2)], {2: 100, 3: 100}),
        (member(*[100] * 4, numa=TWO_NODES), [("p", 3)], {0: 100, 1: 100, 2: 100}),
        (member(100, 100), [("p", 1.5), ("p", 2)], {0: 100, 1: 100}),
        (member(*[100] * 4), [("p", 2), ("q", 1), ("p", 0.1), ("q", 2)], {1: 100, 2: 100}),
        (member(*[100] * 4, numa=TWO_NODES), [("p", 2), ("q", 1), ("p", 1), ("q", 0.5)], {2: 50}),
    ],
)
def test_plans(on, requests, plan):
    assert bind(on, *requests) == plan


def test_a_node_must_have_the_memory_too():
    assert bind(member(*[100] * 4, numa=TWO_NODES), ("p", 1), ("q", 1), mem=8) == {2: 100}


def test_the_pool_is_the_whole_cores_or_else_all():
    assert shared_pool(member(100, 100, 200), [Allocation({0: 1, 2: 100})]) == (1, 2)
    assert shared_pool(member(100, 100), [Allocation({0: 1, 1: 100})]) == (0, 1)


@functools.cache
def most_that_fit(free, whole, fraction):
    def after(cores):
        taken = dict(zip(cores, [100] * whole + [fraction], strict=True))
        return tuple(sorted(left - taken.get(core, 0) for core, left in enumerate(free)))

    choices = {after(cores) for cores in itertools.permutations(range(len(free)), whole + 1)}
    return max((1 + most_that_fit(left, whole, fraction) for left in choices if min(left) >= 0), default=0)


def test_no_other_choice_leaves_room_for_more():
    rng = random.Random(0)
    for _ in range(150):
        pieces = tuple(rng.choice([100, 100, 100, 70, 45, 20]) for _ in range(rng.randint(1, 5)))
        whole, fraction = rng.randrange(3), rng.choice([25, 30, 45, 70])
        requests = [(n, whole + fraction / 100) for n in range(most_that_fit(pieces, whole, fraction) + 1)]
        assert len(requests) == 1 or bind(member(*pieces), *requests[:-1]) != Lack.CORES
        assert bind(member(*pieces), *requests) == Lack.CORES


def check_not_oversold(doc):
    """From the records alone. Returns how many allocations it saw."""
    booked = {(each.holder, id): each.allocated for id, each in doc.instances.items() if each.allocated}
    for move in doc.moves.values():
        for name, side in ((move.source, move.on_source), (move.target, move.on_target)):
            for id, allocation in side.items():
                assert booked.setdefault((name, id), allocation) == allocation
    for name, host in doc.members.items():
        here = [allocation for (on, _), allocation in booked.items() if on == name]
        assert sum((Counter(each.cores) for each in here), Counter()) <= Counter(host.cores)
        split = {core for each in here for core, pieces in each.cores.items() if pieces < 100}
        assert host.max_shared_cores is None or len(split) <= host.max_shared_cores
        for number, node in enumerate(host.numa):
            assert sum(each.node_mem for each in here if each.node == number) <= node.mem
        assert {uuid for each in here for uuid in each.gpus} <= {gpu.uuid for gpu in host.gpus}
        for gpu in host.gpus:
            assert sum(each.gpu_mem or gpu.mem for each in here if gpu.uuid in each.gpus) <= gpu.mem
    for instance in doc.instances.values():
        if (asked := instance.reservation) and instance.active:
            given = instance.allocation or Allocation()
            assert sum(given.cores.values()) == round(asked.cpu * 100) * asked.bind_cpus
            assert len(given.gpus) == (asked.gpus or bool(asked.gpu_mem))
    return len(booked)


def change(simulation, name, **fields):
    program = simulation.ledger.doc.programs[name]
    simulation.ledger.put(replace(program, spec=replace(program.spec, **fields)))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_core_or_gpu_is_ever_oversold(seed):
    rng, seen = random.Random(seed), 0
    for simulation in instants(with_hardware(random_mesh(seed, events=40), seed)):
        seen += check_not_oversold(simulation.ledger.doc)
        if rng.random() < 0.3:
            size = {"cpu": rng.choice([0.3, 1, 2.5]), "bind_cpus": rng.random() < 0.8, "gpus": rng.choice([0, 0, 1])}
            change(simulation, rng.choice(sorted(simulation.ledger.doc.programs)), **size)
    assert seen > 50


def scenario(programs, events=(), **members):
    members = {name: {"cpu": 4, "mem": "8G"} | keys for name, keys in members.items()}
    table = {"sim": {"duration": 20}, "members": members, "programs": programs, "events": list(events)}
    return scenario_of(table, "s")


def test_sim_shows_the_plan_and_names_what_is_lacking():
    programs = {"db": {"cpu": 1.3, "bind_cpus": True}, "dc": {"cpu": 1, "bind_cpus": True}}
    programs |= {"big": {"gpus": 1, "gpu_mem": "20G"}, "s1": {"gpu_mem": "5G"}, "s2": {"gpu_mem": "5G"}}
    shown = to_json(simulate(scenario(programs, a={"cpu_pieces": [100, 70], "gpus": ["8G", "24G"]})))
    assert shown["cpus"] == {"db": {"0": 100, "1": 30}}
    assert shown["gpus"] == {"big": ["GPU-a-1"], "s1": ["GPU-a-0"]}
    assert [note["text"] for note in shown["notes"] if note["kind"] == "unplaced"] == [
        "dc has no place: a: not enough free cores to bind",
        "s2 has no place: a: not enough free GPUs or GPU memory",
    ]


def test_a_move_that_goes_back_finds_its_gpu_still_booked():
    events = [{"at": 0, "member": "b", "fail_starts": True}, {"at": 1, "do": "move p b"}]
    programs = {"p": {"gpus": 1, "on": ["a"], "rebalance": False}, "q": {"gpus": 1, "pin": ["a"]}}
    shown = to_json(simulate(scenario(programs, events, a={"gpus": 1}, b={"gpus": 1})))
    assert [move["to"] for move in shown["moves"]] == ["b", "a"]
    assert (shown["gpus"], shown["placements"]["q"]) == ({"p": ["GPU-a-0"]}, [])


def test_a_member_that_comes_back_with_other_cores_is_planned_anew():
    simulation = Simulation(scenario({"p": {"cpu": 1, "bind_cpus": True}}, a={}))
    simulation.advance()
    doc = simulation.ledger.doc
    simulation.ledger.put(replace(doc.members["a"], cores={6: 100, 7: 100}))
    simulation.advance()
    assert doc.instances["p:0"].allocation.cores == {6: 100}


@pytest.mark.parametrize(("its_own", "waits"), [("x", False), ("y", True)])
def test_a_gpu_is_not_handed_on_while_its_last_user_lives(its_own, waits):
    old, new = (
        Instance(name, 0, "l", "a", 1, reservation=Reservation(gpu_mem=1), allocation=Allocation(gpus=(uuid,)))
        for name, uuid in (("old", its_own), ("new", "x"))
    )
    doc = document(old, new)
    has = LocalState("a", "", {}, {"old:0": Process("old:0", "l", 1, 1, "running", gpus=("x",))}, {}, (), int)
    assert awaits_gpus(doc, has, new) == waits


def applied(members, **programs):
    doc = document(*members)
    specs = {name: parse_program(name, keys, need_command=False) for name, keys in programs.items()}
    for edit in apply(doc, MeshFile(programs=specs), "f", "l"):
        for key, record in edit.writes.items():
            doc.apply(Change(key, record, 1))
    return doc


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"cpu": 2}, "a can book 1.8 cpu, not 2"),
        ({"mem": "1G"}, "of memory, not 1"),
        ({"watts": 51}, "a can book 50 watts, not 51"),
        ({"watts": {"arm": 1}}, "gives no figure"),
        ({"cpu": 1.6, "bind_cpus": True}, "too few cores to bind"),
        ({"gpus": 2}, "too few GPUs"),
        ({"gpu_mem": "2G"}, "too few GPUs"),
    ],
)
def test_what_can_never_fit_is_named(keys, cause):
    small = member(100, 50, watts=50, gpus=(Gpu("x", 1 << 30),))
    large = replace(member(*[100] * 4, gpus=(Gpu("y", 4 << 30), Gpu("z", 1))), name="b", mem=4 << 30)
    (warning,) = too_large(applied([small], p=keys), ["p"])
    assert cause in warning
    assert not [*too_large(applied([small, large], p=keys), ["p"]), *too_large(applied([], p=keys), ["p"])]


def test_a_unit_must_fit_whole():
    doc = applied([member(100, 100)], p={"cpu": 1}, q={"cpu": 1, "colocate_with": "p"})
    (warning,) = too_large(doc, ["p", "q"])
    assert warning.startswith("programs.p: it, with q, can never fit")
