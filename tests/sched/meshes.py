"""Seeded random scenarios."""

import random

from meshctl.sim.reading import scenario_of
from meshctl.sim.simulation import Simulation


def random_mesh(seed, *, members=5, programs=14, duration=120, events=25, anywhere=False):
    """With `anywhere`, programs begin on members at random, whether they fit or not."""
    rng = random.Random(seed)
    names = [f"m{n}" for n in range(members)]
    specs = {}
    for n in range(programs):
        specs[f"p{n}"] = _program(rng, names, specs, anywhere)
    policy = {
        "min_gain": rng.choice([0.01, 0.05, 0.25]),
        "hold": rng.choice([0, 3]),
        "dwell": rng.choice([0, 20, 60]),
        "moves_per_min": rng.choice([2, 5, 100]),
        "max_in_flight": rng.choice([1, 3]),
        "smoothing": rng.choice([0, 4]),
        "cpu_overcommit": rng.choice([1, 1.5]),
        "mem_overcommit": rng.choice([1, 1.5]),
        "tick": 2,
    }
    return {
        "sim": {"duration": duration, "move_time": rng.choice([1, 5])},
        "policy": policy,
        "members": {name: _member(rng) for name in names},
        "programs": specs,
        "events": [_event(rng, names, specs) | {"at": at} for at in rng.sample(range(duration), events)],
    }


def with_hardware(mesh, seed):
    """The same mesh, with NUMA nodes and GPUs, and programs that ask for cores and GPUs."""
    rng = random.Random(seed)
    for member in mesh["members"].values():
        halves = [{"cpus": list(range(first, member["cpu"], 2)), "mem": "4GiB"} for first in (0, 1)]
        member |= {"numa": halves, "gpus": rng.choice([0, 2, ["8GiB", "24GiB"]]), "max_shared_cores": rng.randint(1, 3)}
    for program in mesh["programs"].values():
        program |= rng.choice([{}, {"bind_cpus": True, "cpu": rng.choice([0.3, 0.7, 1, 1.4, 2.3])}])
        program |= rng.choice([{}, {}, {}, {"gpus": 1}, {"gpu_mem": rng.choice(["5GiB", "12GiB"])}])
    return mesh


def with_groups(mesh, seed):
    """The same mesh, in which some programs are jobs and some are gangs, with autoreform on."""
    rng = random.Random(seed)
    for program in mesh["programs"].values():
        program |= rng.choice([{}, {"kind": "job"}])
        if "colocate_with" not in program and program.get("replicas") in (2, 3):
            program |= {"lockstep": True, "group_size": program["replicas"]}
    mesh["programs"]["gang"] = {
        "lockstep": True,
        "group_size": 2,
        "cpu": 2,
        "on_loss": "replace",
        "ports": {"main": 80},
    }
    mesh["events"].append({"at": 0, "do": "sched autoreform on"})
    return mesh


def instants(mesh):
    """The simulation, after each of its instants."""
    simulation = Simulation(scenario_of(mesh, "random"))
    while simulation.advance():
        yield simulation
    yield simulation


def _member(rng):
    labels = {"zone": rng.choice("xy"), "class": rng.choice(["arm", "x86"])}
    keys = {"cpu": rng.choice([4, 8, 16]), "mem": f"{rng.choice([8, 16, 32])}GiB", "labels": labels}
    return keys | ({"watts": 100} if rng.random() < 0.5 else {})


def _program(rng, members, earlier, anywhere):
    keys = {"cpu": rng.choice([0, 0.5, 1, 3]), "mem": f"{rng.choice([0, 1, 2, 5])}GiB", "use_cpu": rng.uniform(0, 3)}
    anchors = [name for name, other in earlier.items() if "apart_from" not in other and "ports" not in other]
    if anchors and rng.random() < 0.15:
        anchor = rng.choice(anchors)
        shared = {key: earlier[anchor][key] for key in ("replicas", "on_loss", "on") if key in earlier[anchor]}
        return keys | shared | {"colocate_with": anchor, "feeds": [anchor]}
    extras = {
        "replicas": rng.choice([2, 3, "all"]),
        "ports": {"main": 80},
        "watts": rng.choice([40, {"arm": 20, "default": 60}, {"arm": 30}]),
        "prefer": ["zone=x"],
        "require": [f"class={rng.choice(['arm', 'x86'])}"],
        "forbid": ["zone=y"],
        "on_loss": "replace",
        "on_owner": "stay",
        "priority": 1,
        "apart_from": rng.sample(sorted(earlier), min(len(earlier), 1)),
    }
    keys |= {key: value for key, value in extras.items() if rng.random() < 0.15}
    replicas = keys.get("replicas", 1)
    return keys | ({"on": rng.sample(members, replicas)} if anywhere and replicas != "all" else {})


def _event(rng, members, programs):
    member, program = rng.choice(members), rng.choice(sorted(programs))
    if rng.random() < 0.55:
        switch = {rng.choice(["fail_moves", "fail_starts", "postpone_moves"]): rng.random() < 0.6}
        load = {"foreign_cpu": rng.uniform(0, 8), "foreign_mem": f"{rng.randrange(6)}GiB"}
        return {"member": member} | rng.choice([load, load, load, switch, {"up": False}, {"up": True}])
    commands = [
        *(f"move {program}:0 {member}", f"pin {program} {member}", f"unpin {program}"),
        *(f"stop {program}", f"start {program}", f"rm {program}", f"recover {program}:0"),
        *(f"drain {member}", f"uncordon {member}", f"owner busy --member {member} --for 20s"),
        *("takeover", "takeover", "sched pause", "sched resume", "sched resume"),
    ]
    return {"do": rng.choice(commands)}
