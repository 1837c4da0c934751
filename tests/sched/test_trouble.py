"""Records that cannot be read, and exceptions in the scheduler itself."""

import pytest
from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.members import Marks
from meshctl.model.moves import Outcome
from meshctl.sched import scheduler
from meshctl.sched.commands import operators, recovery
from meshctl.sched.explain import plan
from meshctl.sched.members.standings import Standings
from tests.sched.test_guards import Mesh, moving_unit


def spoil(mesh, key):
    """Returns the change that mends it."""
    broken = Change(key, None, 1000, error=f"record {key} cannot be read")
    mesh.leader.scheduler.absorb([*mesh.ledger.changes_for("leader"), broken])
    return mesh.doc.apply(broken)


def mend(mesh, change):
    mesh.leader.scheduler.absorb([change])
    mesh.doc.apply(change)


def declare(mesh, *names, **keys):
    template = Mesh({"p": keys}).doc.programs["p"]
    mesh.ledger.put(*(replace(template, name=name) for name in names))


def fail(*_):
    raise ZeroDivisionError("a bug")


def survived(mesh, now):
    """The notes of a step that is committed whatever it caught."""
    edits = mesh.leader.scheduler.step(mesh.ledger.changes_for("leader"), now)
    for edit in edits:
        edit.expects.clear()
        mesh.ledger.commit(edit)
    return [(note.kind, note.program) for edit in edits for note in edit.notes]


def test_a_refused_edit_is_explained_and_tried_again():
    mesh = Mesh({})
    whole = spoil(mesh, "d/instance/db:0")
    declare(mesh, "db")
    mesh.kinds(1)
    assert mesh.doc.why("db") == "db is held up: record d/instance/db:0 cannot be read"
    assert mesh.kinds(2) == []
    mend(mesh, whole)
    assert mesh.kinds(3) == ["placed"]


def test_a_program_for_every_member_gets_no_second_instance_beside_an_unreadable_one():
    mesh = Mesh({})
    declare(mesh, "each", replicas="all")
    mesh.kinds(1)
    whole = spoil(mesh, "d/instance/each:0")
    mesh.leader.scheduler.view.unsettled.add("each")
    mesh.kinds(2)
    assert "cannot be read" in mesh.doc.why("each") and "no further member" in mesh.doc.why("each")
    mend(mesh, whole)
    mesh.kinds(3)
    assert sorted(each.holder for each in mesh.doc.instances.values()) == sorted(mesh.doc.members)


def test_a_member_with_an_unreadable_record_is_passed_over_with_a_reason():
    mesh = Mesh({"filler": {"on": "b", "cpu": 4}})
    whole = spoil(mesh, Marks.key_of("a"))
    declare(mesh, "small", cpu=1)
    declare(mesh, "large", cpu=5)
    mesh.kinds(1)
    assert mesh.doc.instances["small:0"].holder == "b"
    assert mesh.doc.why("large") == "large has no place: a: one of its records cannot be read; b: not enough cpu"
    mend(mesh, whole)
    mesh.kinds(2)
    assert mesh.doc.instances["large:0"].holder == "a"


def claimed(mesh):
    arrived = [replace(each.handed_to("b", 2), arrived_by="m") for each in mesh.doc.instances.values()]
    mesh.ledger.put(replace(mesh.doc.moves["m"], phase="starting"), *arrived)


@pytest.mark.parametrize("stage", ["copied", "unready"])
def test_a_move_ends_although_its_next_step_rests_on_an_unreadable_member(stage):
    mesh = moving_unit()
    if stage == "unready":
        claimed(mesh)
    mesh.ledger.put(Outcome("m", "b", stage, ("db", "web")))
    spoil(mesh, Marks.key_of("b"))
    assert "move_failed" in mesh.kinds(2)
    assert not mesh.doc.moves


@pytest.mark.parametrize(("has_claimed", "then"), [(False, "stays where it is"), (True, "b holds its newest state")])
def test_an_unreadable_move_ends_with_a_verdict_on_condition_of_its_revision(has_claimed, then):
    mesh = moving_unit()
    mesh.ledger.put(Outcome("m", "b", "copied", ("db", "web")))
    if has_claimed:
        claimed(mesh)
    spoil(mesh, "d/move/m")
    edit, *_ = mesh.leader.scheduler.step([], 2)
    assert (edit.expects, edit.writes["d/move/m"]) == ({"d/move/m": 1000}, None)
    (verdict,) = (note for note in mesh.leader.step(2) if note.move == "m")
    assert (verdict.kind, verdict.program) == ("move_failed", "db") and verdict.text.endswith(then)
    assert not (mesh.doc.unreadable or mesh.doc.outcomes)


@pytest.mark.parametrize("trouble", ["drain", "loss", "stop"])
def test_while_a_move_is_unreadable_nothing_is_moved_replaced_or_released(trouble, monkeypatch):
    mesh = Mesh({"db": {"on": "a", "on_loss": "replace"}})
    monkeypatch.setattr(scheduler, "end_unreadable", lambda _: None)
    spoil(mesh, "d/move/m")
    if trouble == "drain":
        mesh.ledger.commit(operators.drain(mesh.doc, "a"))
    elif trouble == "loss":
        mesh.lose("a")
        assert recovery.recover(mesh.doc, "db", "id", empty=True).edits[0].unreadable()
    else:
        mesh.ledger.commit(operators.stop(mesh.doc, "db"))
        mesh.ledger.put(replace(mesh.doc.instances["db:0"], active=False))
        assert "may be moving" in recovery.why_not_put(mesh.doc, mesh.doc.instances["db:0"])
    before = mesh.doc.instances["db:0"]
    mesh.kinds(1)
    mesh.kinds(10)
    assert (mesh.doc.instances["db:0"], mesh.doc.moves) == (before, {})
    assert mesh.doc.why("db") == "db is held up: record d/move/m cannot be read"
    monkeypatch.undo()
    mesh.kinds(11)
    assert mesh.doc.instances["db:0"] != before


def test_an_exception_for_one_unit_holds_up_only_that_unit_and_only_while_it_lasts(monkeypatch):
    mesh, admit = Mesh({}), scheduler.admit
    declare(mesh, "bad", "good")
    monkeypatch.setattr(scheduler, "admit", lambda *given: (fail if given[-1] == "bad" else admit)(*given))
    assert survived(mesh, 1) == [("placed", "good"), ("waiting", "bad")]
    assert [type(fault) for fault in mesh.leader.scheduler.faults] == [ZeroDivisionError]
    assert "ZeroDivisionError: a bug" in mesh.doc.why("bad")
    monkeypatch.undo()
    assert survived(mesh, 2) == [("placed", "bad")]
    assert mesh.leader.scheduler.faults == []


def test_verdicts_and_placement_go_on_when_another_stage_fails(monkeypatch):
    mesh = moving_unit()
    declare(mesh, "new")
    monkeypatch.setattr(Standings, "update", fail)
    mesh.ledger.put(Outcome("m", "b", "failed"))
    assert survived(mesh, 2) == [("move_failed", "db"), ("placed", "new")]


def test_the_simulator_and_the_plan_hide_no_exception(monkeypatch):
    mesh = Mesh({"db": {"on": "a"}})
    monkeypatch.setattr(Standings, "update", fail)
    with pytest.raises(ZeroDivisionError):
        mesh.kinds(1)
    with pytest.raises(ZeroDivisionError):
        plan(mesh.doc)
