"""When a move pays, and what an operator is told of the wait."""

from collections import Counter

import pytest

from meshctl.client.sched_status import sched_status_of
from meshctl.model.codec import decode, encode
from meshctl.model.document import Document
from meshctl.model.leading import Control
from meshctl.model.meshfile import parse_settings
from meshctl.model.writer import policy_table
from meshctl.sched.commands.operators import set_policy
from meshctl.sched.explain import explain, plan
from meshctl.sched.tracker import detours
from meshctl.sched.tracker.lineup import MOST_LISTED
from meshctl.sched.tracker.reasons import MOST_SLOW_NOTED
from meshctl.sim.reading import scenario_of
from meshctl.sim.simulation import Simulation

SMALL = {"cpu": 1, "mem": "2GiB"}
THREE_ON_A = {name: SMALL | {"on": "a"} for name in "xyz"}


def run(programs, duration, members="ab", events=(), **policy):
    members = {name: {"cpu": 8, "mem": "16GiB"} for name in members}
    tables = {"sim": {"duration": duration}, "policy": policy, "members": members, "programs": programs}
    simulation = Simulation(scenario_of(tables | {"events": list(events)}, "test"))
    while simulation.advance():
        pass
    return simulation.result(), simulation.ledger.doc


@pytest.mark.parametrize(
    ("policy", "state", "wait_s"),
    [
        ({}, 0, 480),  # a benefit of 0.25 x 0.25 against a cost of 3 x 10
        ({"move_cost": 1}, 0, 160),
        ({"move_cost": 1}, "1000MiB", 320),
        ({"move_cost": 0}, "1000MiB", 20),
        ({"hold": 0}, 0, 0),
    ],
)
def test_a_move_for_balance_starts_when_it_has_paid(policy, state, wait_s):
    result, _ = run({name: keys | {"use_disk": state} for name, keys in THREE_ON_A.items()}, 500, tick=2, **policy)
    assert [move.at_s for move in result.moves] == [wait_s]


def test_status_and_explain_say_how_long_and_why():
    _, doc = run(THREE_ON_A, 100)
    first = sched_status_of(doc, doc.mesh_time.wall).candidates[0]
    why = "x would gain 15% on b; it moves if that holds for 6m20s, until the move has paid for itself"
    assert (first.motive, first.hold_left_s, first.wait_s, first.why) == ("balance", 380, 380, why)
    scores = explain(doc, "x", None)
    assert (scores.wait_s, scores.outlook) == (380, why)


def test_explain_estimates_the_wait_of_a_candidate_that_is_not_listed():
    _, doc = run({f"p{n:02}": {"on": "a"} for n in range(MOST_LISTED + 10)}, 0)
    assert "p59" not in {each.program for each in doc.candidate_list.candidates}
    assert explain(doc, "p59", None).wait_s == pytest.approx(explain(doc, "p00", None).wait_s)


def test_a_job_does_not_move_for_balance_and_explain_says_so():
    result, doc = run({name: keys | {"kind": "job"} for name, keys in THREE_ON_A.items()}, 60, hold=0)
    assert (result.moves, plan(doc)) == ([], [])
    assert "a job may lose work" in explain(doc, "x", None).outlook


@pytest.mark.parametrize(("crowded_s", "moves"), [(5, []), (30, [70])])
def test_a_job_moves_for_relief_only_after_a_hold_of_its_own(crowded_s, moves):
    programs = {"job": {"use_cpu": 4, "kind": "job", "on": "a"}, "small": {"use_cpu": 0.05, "on": "a"}}
    events = [{"at": 60, "member": "a", "foreign_cpu": 3.5}, {"at": 60 + crowded_s, "member": "a", "foreign_cpu": 0}]
    result, _ = run(programs, 100, events=events, smoothing=0)
    assert [move.at_s for move in result.moves] == moves


def test_the_plan_waits_for_no_copy():
    _, doc = run({name: keys | {"use_disk": "1GiB"} for name, keys in THREE_ON_A.items()}, 0)
    assert [move.programs for move in plan(doc)] == [("x",)]


def test_slow_candidates_leave_few_notes():
    programs = {f"p{n:02}": SMALL | {"on": f"m{n % 10}"} for n in range(40)}
    result, doc = run(programs, 300, [f"m{n}" for n in range(20)], tick=5)
    assert doc.candidate_list.total == 40
    assert Counter(note.kind for note in result.notes)["holding"] == MOST_SLOW_NOTED


def test_overfull_members_fill_evenly():
    result, _ = run({f"p{n:03}": {} for n in range(900)}, 0, "abc")
    assert Counter(on for (on,) in result.placements.values()) == dict.fromkeys("abc", 300)


def test_a_gain_from_an_overfull_member_is_not_given_as_a_ratio():
    result, doc = run({name: {"on": "a", "use_cpu": 8} for name in "wxyz"}, 0)
    assert "would gain over 500% on b" in result.notes[-1].text
    assert doc.candidate_list.candidates[0].gain == explain(doc, "w", None).members[0].gain == 5


@pytest.mark.parametrize("policy", [{"moves_per_min": 0}, {"min_gain": 1000}])
def test_a_policy_that_turns_moves_off_keeps_a_guest_too(policy):
    result, _ = run({"x": {"on": "a"}}, 30, events=[{"at": 0, "do": "owner busy --member a"}], **policy)
    assert not result.moves


def test_a_program_that_was_first_placed_elsewhere_is_not_pulled_in():
    programs = {"rock": {"cpu": 5, "on": "a", "rebalance": False}, "x": {"cpu": 1, "prefer": ["name=a"]}}
    result, _ = run(programs, 300, tick=5)
    assert (result.placements["x"], result.moves) == (["b"], [])


def test_a_conflict_that_was_not_looked_at_in_time_starts_no_move(monkeypatch):
    monkeypatch.setattr(detours, "MOST_LOOKS", 0)
    port = {"ports": {"main": 80}}
    programs = {"x": SMALL | port | {"on": "a"}, "rock": {"cpu": 5, "on": "a", "rebalance": False}}
    result, doc = run(programs | {"other": port | {"on": "b", "rebalance": False}}, 600, tick=5)
    assert (doc.candidate_list.total, result.moves) == (1, [])


@pytest.mark.parametrize(("policy", "proposed"), [({}, False), ({"min_gain": "0.02"}, True)])
def test_a_group_goes_by_a_small_min_gain_only_if_an_operator_set_it(policy, proposed):
    programs = {"gang": {"lockstep": True, "group_size": 2, "cpu": 1, "on": ["a", "b"]}}
    _, doc = run(programs | {"rock": {"cpu": 3, "on": "a", "rebalance": False}}, 60, "abc", **policy)
    assert (doc.groups["gang"].proposal is not None) == proposed


@pytest.mark.parametrize("value", [0.02, 0.25])
def test_a_min_gain_that_is_set_is_stored_even_if_it_is_some_versions_default(value):
    control = set_policy(Document(), parse_settings([f"min_gain={value}"])).writes[Control.key_of()]
    assert b"min_gain" in (stored := encode(control))
    assert policy_table(decode(Control, stored, "").policy) == {"min_gain": value}


def test_a_min_gain_that_is_not_set_is_not_stored():
    control = set_policy(Document(), parse_settings(["hold=5s"])).writes[Control.key_of()]
    assert b"min_gain" not in encode(control)
