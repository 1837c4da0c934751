"""The table of a move's life, and whom a failure is held against."""

from typing import get_args

import pytest
from msgspec.structs import replace

from meshctl.model.members import Report
from meshctl.model.moves import Outcome, Phase
from meshctl.model.process import Process
from meshctl.sched.commands import operators
from meshctl.sched.moves.phases import TRANSITIONS, Event, Verdict
from meshctl.sched.moves.setbacks import given_up_on
from tests.sched.test_guards import moving_unit


def test_every_phase_ends_by_time_alone_and_only_the_claim_leads_past_an_abort():
    stalls = {row.phase for row in TRANSITIONS if row.event == Event.STALLED and isinstance(row.next, Verdict)}
    assert stalls == set(get_args(Phase))
    assert [(row.phase, row.who) for row in TRANSITIONS if row.next == "starting"] == [("handoff", "target")]
    assert {row.next for row in TRANSITIONS if row.phase == "starting"} == {Verdict.DONE, Verdict.FAILED}


@pytest.mark.parametrize(
    ("outcome", "blamed"),
    [
        (Outcome("m", "b", "failed"), ["b"]),
        (Outcome("m", "b", "failed", by_source=True), []),
        (Outcome("m", "a", "failed"), []),
    ],
)
def test_only_its_own_failure_is_held_against_the_target(outcome, blamed):
    mesh = moving_unit()
    mesh.ledger.put(outcome)
    assert mesh.kinds(2) == ["move_failed"]
    assert (list(mesh.doc.histories["db"].failed_on), mesh.doc.histories["db"].setbacks) == (blamed, 1)


@pytest.mark.parametrize(("state", "blamed"), [("stopping", []), ("stopped", ["b"])])
def test_a_stalled_handoff_is_the_sources_fault_until_it_has_stopped_the_unit(state, blamed):
    mesh = moving_unit()
    mesh.ledger.put(replace(mesh.doc.moves["m"], phase="handoff"))
    mesh.ledger.put(Report("a", {"db:0": Process("db:0", "sim", 1, 1, state)}))
    mesh.kinds(2)
    assert "move_failed" in mesh.kinds(200)
    assert list(mesh.doc.histories["db"].failed_on) == blamed


def end_on_b(mesh, id, stage, now):
    """With no move back, so that the unit is on a for the next try."""
    if id not in mesh.doc.moves:
        mesh.ledger.commit(operators.move(mesh.doc, "db", "b", id))
        mesh.kinds(now)
    mesh.ledger.put(replace(mesh.doc.moves[id], phase="starting"), Outcome(id, "b", stage, ("db", "web")))
    mesh.kinds(now)
    if back := mesh.doc.moves.get(f"{id}-back"):
        mesh.ledger.put(Outcome(back.id, "b", "failed"))
        mesh.kinds(now)


@pytest.mark.parametrize("change", ["spec", "join", "operator"])
def test_three_failed_starts_rule_a_member_out_until_something_changes(change):
    mesh = moving_unit()
    for now, id in enumerate(("m", "n", "o"), 2):
        assert given_up_on(mesh.doc, ("db", "web")) == []
        end_on_b(mesh, id, "unready", now)
    mesh.ledger.commit(operators.stop(mesh.doc, "db"))
    assert given_up_on(mesh.doc, ("db", "web")) == ["b"]
    if change == "spec":
        web = mesh.doc.programs["web"]
        mesh.ledger.put(replace(web, spec=replace(web.spec, env={"MENDED": "1"})))
    elif change == "join":
        mesh.ledger.put(mesh.doc.members["b"])
    else:
        end_on_b(mesh, "p", "ready", 5)
    assert given_up_on(mesh.doc, ("db", "web")) == []
