import json

import pytest

from meshctl.cli.main import run
from meshctl.model.errors import BadInput
from meshctl.sim.reading import read_scenario, scenario_of
from meshctl.sim.simulation import simulate

MEMBERS = '[members]\na = { cpu = 8, mem = "16GiB" }\nb = { cpu = 8, mem = "16GiB" }\n'
OWNER_RETURNS = f"""
sim = {{ duration = "1m", move_time = "2s" }}
events = [{{ at = "30s", member = "a", foreign_cpu = 6.0 }}]
programs.cache = {{ cpu = 0.5, on = ["a"], use_cpu = 0.4 }}
programs.giant = {{ cpu = 100 }}
{MEMBERS}"""


def scenario(text):
    return read_scenario(f"{text}\n{MEMBERS}".encode(), "s.toml")


def event(keys):
    return f"events = [{{ at = 1, {keys} }}]"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("simm = {}", "simm: unknown key (did you mean 'sim'?)"),
        ("events = { at = 1 }", "events: expected a list of tables"),
        ('programs.p = { on = ["c"] }', "programs.p.on: the scenario has no member 'c'"),
        ('programs.p = { on = ["a", "b"] }', "programs.p.on: names 2 members, but replicas is 1"),
        ('programs.p = { on = ["a", "a"], replicas = 2 }', "'a' is given twice"),
        ("programs.p = { use_cpus = 1 }", "did you mean 'use_cpu'?"),
        ("programs.p = { use_cpu = [1, 2] }", "programs.p.use_step: a list"),
        ("programs.p = { use_cpu = [] }", "programs.p.use_cpu: is empty"),
        ("programs.p = { use_cpu = [1, nan], use_step = 1 }", "use_cpu[1]: expected a finite number"),
        ("programs.p = { use_mem = 512 }", "has no unit"),
        ('programs.p = { use_mem = "2GiB", mem_limit = "1GiB" }', "use_mem: is above mem_limit"),
        ("programs.p = { lockstep = true }", "programs.p.group_size: a lockstep program needs this key"),
        ('programs = { p.colocate_with = "q", q.colocate_with = "p" }', "a cycle: p -> q -> p"),
        ('policy = { fence = "9s" }', "must be longer than fence"),
        ('events = [{ do = "takeover" }]', "events[0].at: this key is required"),
        ('events = [{ at = "6m", do = "takeover" }]', "events[0].at: 6m is after the end, 5m"),
        ("events = [{ at = 1 }]", "needs `do`, or `member`"),
        (event('member = "a"'), "changes nothing about a"),
        (event('member = "c", up = false'), "events[0].member: the scenario has no member 'c'"),
        (event('member = "a", psi_cpu = 30'), "psi_cpu: 30 is above the most, 1"),
        (event('member = "a", do = "takeover"'), "member: cannot stand beside `do`"),
        (event('member = "a", up = true }, { at = 1, member = "a", up = false'), "events[1].up: another event"),
        (event('do = "dance"'), "'dance' is not a command"),
        (event('do = "drain"'), "expected `drain MEMBER`"),
        (event('do = "drain c"'), "no member 'c'"),
        (event('do = "drain a --force"'), "no option '--force'"),
        (event('do = "move p a"'), "no program 'p'"),
        (event('do = "owner busy"'), "name the member"),
        (event('do = "sched set hold=soon"'), "is not a duration"),
        (event('do = "sched autoreform yes"'), "expected `sched autoreform on"),
        ('sim.duration = "30d"', "it has 2,592,000 ticks, and the limit is 1,000,000"),
        ('sim.duration = "1d"\n' + event('do = "sched set tick=10ms"'), "it has 8,640,000 ticks"),
    ],
)
def test_a_contradiction_is_refused_with_its_cause(text, cause):
    with pytest.raises(BadInput) as refusal:
        scenario(text)
    assert str(refusal.value).startswith("s.toml: ")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ({"cpu": 8}, "members.a.mem: this key is required"),
        ({"cpu": 0, "mem": "1G"}, "members.a.cpu: 0 is below the least"),
        ({"cpu": 8, "mem": 0}, "needs some memory"),
        ({"cpu": 2, "mem": "1G", "numa": [{"cpus": [2], "mem": "1G"}]}, "members.a.numa: there is no core 2"),
        ({"cpu": 2, "mem": "1G", "numa": [{"cpus": [0], "mem": "1G"}] * 2}, "members.a.numa: 0 is given twice"),
        ({"cpu": 2, "mem": "1G", "cpu_pieces": []}, "members.a.cpu_pieces: needs from 1"),
        ({"cpu": 2, "mem": "1G", "gpus": [{"uuid": "x"}] * 2}, "members.a.gpus: 'x' is given twice"),
        ({"cpu": 2, "mem": "1G", "gpus": [0]}, "a GPU needs some memory"),
        ({"cpu": 8, "mem": "1G", "rtt": {"a": "1ms"}}, "members.a.rtt.a: names the member itself"),
        ({"cpu": 8, "mem": "1G", "rtt": {"z": "1ms"}}, "members.a.rtt: the scenario has no member 'z'"),
        ({"cpu": 8, "mem": "1G", "labels": ["x=1", "x=2"]}, "'x' is given twice"),
    ],
)
def test_a_bad_member_is_refused(member, cause):
    with pytest.raises(BadInput, match=cause):
        scenario_of({"members": {"a": member}}, "s")


@pytest.mark.parametrize("labels", [{"rack": 3, "gpu": True}, {"rack": "3", "gpu": "true"}, ["rack=3", "gpu = true"]])
def test_labels_are_a_table_or_a_list(labels):
    read = scenario_of({"members": {"a": {"cpu": 1, "mem": "1G", "labels": labels}}}, "s")
    assert read.members["a"].labels == {"rack": "3", "gpu": "true"}


def sized(members, programs, duration):
    return {
        "sim": {"duration": duration},
        "members": {f"m{n}": {"cpu": 8, "mem": "1G"} for n in range(members)},
        "programs": {"p": {"replicas": "all"}}
        | {f"p{n}": {"replicas": members} for n in range(programs // members - 1)},
    }


def test_the_limits_admit_a_large_mesh_and_a_long_day_but_not_both():
    assert len(scenario_of(sized(1000, 10_000, "1h"), "s").members) == 1000
    assert scenario_of(sized(10, 100, "24h"), "s").duration == 86_400
    with pytest.raises(BadInput, match=r"950,400,000 ticks x \(members \+ instances\), and the limit is 50,000,000"):
        scenario_of(sized(1000, 10_000, "24h"), "s")
    with pytest.raises(BadInput, match="21,000 instances"):
        scenario_of(sized(1000, 21_000, "1s"), "s")


def test_overload_is_the_time_above_capacity_between_ticks_too():
    text = """
    programs.p = { on = "a", rebalance = false, use_cpu = [8, 9, 1], use_step = "2.5s" }
    events = [{ at = 10, member = "b", foreign_cpu = 9 }, { at = 10.25, member = "b", up = false }]
    """
    assert simulate(scenario(text)).overload_s == 2.5 + 0.25


def test_measured_memory_moves_a_program():
    text = """
    programs.p = { on = "a", use_mem = "2GiB" }
    programs.q = { on = "a", rebalance = false, use_mem = ["1GiB", "13GiB"], use_step = "1m" }
    """
    (move,) = simulate(scenario(text)).moves
    assert (move.programs, move.target) == (("p",), "b")
    assert 70 < move.at_s < 100


def test_json_has_one_line_a_file(tmp_path, capsys):
    (file := tmp_path / "s.toml").write_text(OWNER_RETURNS)
    assert run(["sim", str(file), str(file), "--json"]) == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert first["placements"] == {"cache": ["b"], "giant": []}
    move = {"at_s": 46, "ended_s": 48, "programs": ["cache"], "from": "a", "to": "b", "forced": False, "ok": True}
    assert first["moves"] == second["moves"] == [move | {"index": 0}]
    busy = next(note for note in first["notes"] if note["kind"] == "busy")
    assert (busy["at_s"], busy["program"], busy["member"]) == (36, None, "a")
    assert 0 < first["tick_ms"]["median"] <= first["tick_ms"]["p99"]


@pytest.mark.parametrize("members", [0, 20])
def test_plot_writes_a_picture(tmp_path, capsys, members):
    more = "".join(f'm{n} = {{ cpu = 1, mem = "1G" }}\n' for n in range(members))
    (file := tmp_path / "$s_^$.toml").write_text(OWNER_RETURNS + more)
    assert run(["sim", str(file), "--plot", str(tmp_path / "out.png")]) == 0
    assert "cache moves from a to b" in capsys.readouterr().out
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["missing.toml"], "No such file"),
        (["--plot", "out.doc"], "cannot write a .doc"),
        (["--plot", "no/o"], "exists"),
    ],
)
def test_bad_arguments_exit_2_before_any_run(tmp_path, capsys, monkeypatch, more, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.toml").write_text(OWNER_RETURNS)
    assert run(["sim", "s.toml", *more]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert cause in err
