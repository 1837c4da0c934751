"""Removed programs are purged while a member is down, and that member deletes its copies when it is back."""

import pytest
from msgspec.structs import replace

from meshctl.model.capabilities import OF_AGENT
from meshctl.model.copies import CURRENT, Copy
from meshctl.model.errors import MeshError
from meshctl.model.members import Alive, Release, Report
from meshctl.model.process import Process
from meshctl.model.programs import Erasure
from meshctl.sched.commands import operators, recovery
from meshctl.sched.worker.actions import Discard, Forget, Kill
from tests.sched.test_guards import Mesh
from tests.sched.test_trouble import declare
from tests.worker.test_steps import steps

LEFT = Copy("db:0", CURRENT, "sim", 1)
ERASURE = Erasure("db:0", "sim", 1, ("b",))


def with_b_down(programs, *copies, capabilities=OF_AGENT):
    mesh = Mesh(programs, keep_copies_for=4)
    mesh.ledger.put(mesh.doc.members["b"], Release("b", capabilities=capabilities), Report("b", copies=copies))
    mesh.lose("b")
    mesh.kinds(1)
    return mesh


def remove_db(mesh):
    mesh.ledger.commit(operators.remove(mesh.doc, "db"))
    mesh.ledger.put(replace(mesh.doc.instances["db:0"], active=False))
    mesh.kinds(3)
    mesh.kinds(10)


def rejoin(mesh, *copies):
    mesh.ledger.put(mesh.doc.members["b"], Alive("b"), Report("b", copies=copies))


@pytest.mark.parametrize("reported", [(LEFT,), ()])
def test_an_erasure_stands_in_for_the_records_until_the_member_has_nothing_left(reported):
    mesh = with_b_down({"db": {"on": "a"}}, *reported)
    remove_db(mesh)
    assert not (mesh.doc.programs or mesh.doc.instances or mesh.doc.histories)
    rejoin(mesh, LEFT)
    mesh.kinds(12)
    assert list(mesh.doc.erasures.values()) == [ERASURE]
    mesh.ledger.put(Report("b"))
    mesh.kinds(14)
    assert not mesh.doc.erasures


def test_nothing_is_kept_for_a_member_that_was_down_all_the_programs_life():
    mesh = with_b_down({})
    declare(mesh, "db")
    mesh.kinds(2)
    remove_db(mesh)
    assert not (mesh.doc.programs or mesh.doc.erasures)


def test_an_erasure_goes_with_a_member_that_is_forgotten():
    mesh = with_b_down({"db": {"on": "a"}}, LEFT)
    remove_db(mesh)
    for edit in recovery.forget(mesh.doc, "b", "id").edits:
        mesh.ledger.commit(edit)
    mesh.kinds(12)
    assert not mesh.doc.erasures


def test_forgetting_its_holder_does_not_shorten_the_time_that_a_removed_program_is_kept():
    mesh = with_b_down({"db": {"on": "b"}}, LEFT)
    mesh.ledger.commit(operators.remove(mesh.doc, "db"))
    for edit in recovery.forget(mesh.doc, "b", "id").edits:
        mesh.ledger.commit(edit)
    mesh.kinds(3)
    assert list(mesh.doc.instances) == ["db:0"]
    assert "removed" in mesh.kinds(10) and not mesh.doc.programs


def test_the_records_wait_for_a_member_that_knows_no_erasures():
    mesh = with_b_down({"db": {"on": "a"}}, LEFT, capabilities=())
    remove_db(mesh)
    assert list(mesh.doc.instances) == ["db:0"] and not mesh.doc.erasures


def test_a_purged_copy_neither_blocks_a_new_program_of_its_name_nor_comes_back():
    mesh = with_b_down({"db": {"on": "a"}}, LEFT)
    remove_db(mesh)
    rejoin(mesh, LEFT)
    declare(mesh, "db")
    with pytest.raises(MeshError, match="b has no copy"):
        recovery.recover(mesh.doc, "db", "id", "b")
    assert "placed" in mesh.kinds(12)
    assert mesh.doc.instances["db:0"].epoch == 2


def test_a_member_ends_and_deletes_only_what_an_erasure_names():
    process = Process("db:0", "sim", 1, 1, "running")
    assert steps("b", ERASURE, LEFT, process) == [Kill("db:0")]
    assert steps("b", ERASURE, LEFT, replace(process, state="stopped")) == [Forget("db:0")]
    assert steps("b", ERASURE, LEFT) == [Discard("db:0", CURRENT)]
    for other in (replace(LEFT, lineage="other"), replace(LEFT, epoch=2), replace(LEFT, id="web:0")):
        assert steps("b", ERASURE, other) == []
    assert steps("b", LEFT, process) == []
