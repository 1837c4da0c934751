"""Records that cannot be read, and exceptions in the scheduler itself."""

import pytest
from msgspec.structs import replace

from meshctl.model.document import Change
from meshctl.model.moves import Outcome
from meshctl.sched import scheduler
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
