"""What the leader and a worker make of a restored store, in the cases that are hard to bring about for real."""

import pytest
from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.groups import Group
from meshctl.model.leading import CatchUp, Leader
from meshctl.model.members import Alive, Member, Report
from meshctl.model.moves import Move
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program, Reservation
from meshctl.model.ranks import Call
from meshctl.model.spec import Spec
from meshctl.sched.catching_up import patience_s
from meshctl.sched.scheduler import Scheduler
from meshctl.sched.worker.actions import Install, LocalState, Stop, Unseal, Write
from meshctl.sched.worker.behind import has_later_epochs
from meshctl.sched.worker.steps import next_actions

FLOOR = 1000
DB = Program("db", "L", Spec(("db",)))
HELD = Instance("db", 0, "L", "a", 1, reservation=Reservation(), generation=1, has_state=True, active=True)
SEALED = Copy("db:0", CURRENT, "L", 1, sealed_for="m1")
OPEN = CatchUp(open=True, noticed_by="a", floor=FLOOR)


def document(*records):
    return Document(Change(record.key, record, revision) for revision, record in enumerate(records, 1))


def has(member, *things):
    copies = {"db:0": {each.slot: each for each in things if isinstance(each, Copy)}}
    processes = {each.id: each for each in things if isinstance(each, Process)}
    return LocalState(member, "/data", copies, processes, {}, (), lambda: 7000)


def heard(name, *things):
    copies = tuple(each for each in things if isinstance(each, Copy))
    processes = {each.id: each for each in things if isinstance(each, Process)}
    return Member(name, name, 4, 1 << 30), Alive(name, "s", knows_leftovers_in="s"), Report(name, processes, copies)


def after_the_wait(backup, *members):
    """The document once the leader has stopped waiting."""
    doc, scheduler = document(*backup, OPEN, *(record for each in members for record in each)), Scheduler("a")
    changes = list(doc.entries.values())
    for now in (0.0, patience_s(doc.policy)):
        edits = scheduler.step(changes, now) if doc.catch_up.open else []
        changes = [Change(key, new, 100 if new else 0) for edit in edits for key, new in edit.writes.items()]
        assert not scheduler.faults
        for change in changes:
            doc.apply(change)
    return doc


ABSENT_B = Member("b", "b", 4, 1 << 30)


@pytest.mark.parametrize("move", [(), (Move("m1", ("db",), 0, "a", "b", "handoff"),)])
def test_a_sealed_copy_stays_sealed_if_an_absent_member_may_have_claimed_it(move):
    doc = after_the_wait((DB, HELD, ABSENT_B, *move), heard("a", SEALED))
    [step] = next_actions(doc, has("a", SEALED))
    assert isinstance(step, Write) and step.edit.writes[HELD.key].missing and not doc.moves


def test_it_is_unsealed_if_its_target_was_heard():
    backup = (DB, HELD, ABSENT_B, Move("m1", ("db",), 0, "a", "c", "handoff"))
    assert next_actions(after_the_wait(backup, heard("a", SEALED), heard("c")), has("a", SEALED)) == [Unseal("db:0")]


def test_a_claim_that_only_the_source_has_seen_stands():
    staged = Copy("db:0", INCOMING, "L", 2, "m1", verified=True)
    doc = after_the_wait((DB, HELD), heard("a", replace(SEALED, superseded=True)), heard("b", staged))
    assert next_actions(doc, has("b", staged)) == [Install("db:0")]


def test_a_program_that_had_no_place_at_the_backup_is_found_where_it_runs():
    things = Copy("db:0", CURRENT, "L", 1), Process("db:0", "L", 1, 1, "running")
    doc = after_the_wait((DB,), heard("a"), heard("b", *things))
    assert doc.instances["db:0"].holder == "b" and next_actions(doc, has("b", *things)) == []


def test_the_catch_up_stays_open_while_an_earlier_epoch_runs_and_that_is_ended():
    old = Copy("db:0", CURRENT, "L", 1), Process("db:0", "L", 1, 1, "running")
    doc = after_the_wait((DB, HELD), heard("a", *old), heard("b", Copy("db:0", CURRENT, "L", 2)))
    assert doc.catch_up.open and doc.instances["db:0"].holder == "b"
    assert [type(step).__name__ for step in next_actions(doc, has("a", *old))] == ["Kill"]
    assert next_actions(doc, has("b", Copy("db:0", CURRENT, "L", 2))) == []


def test_a_gang_in_a_later_round_is_halted_as_a_whole():
    gang = replace(DB, spec=replace(DB.spec, lockstep=True, group_size=1))
    backup = gang, replace(HELD, call=Call(1, 1, "a", 1)), Group("db", 1, ("a",), (1,), "running", 1, 1)
    doc = after_the_wait(
        backup, heard("a", Copy("db:0", CURRENT, "L", 1), Process("db:0", "L", 1, 1, "running", round=5))
    )
    assert (doc.groups["db"].phase, doc.groups["db"].round, doc.instances["db:0"].call) == ("halting", 5, None)


def test_a_process_of_a_spec_that_the_store_has_lost_is_restarted():
    local = has("a", Copy("db:0", CURRENT, "L", 1), Process("db:0", "L", 1, 2, "running"))
    assert next_actions(document(DB, HELD), local) == [Stop("db:0")]


def test_a_leader_that_cannot_catch_up_holds_no_worker_back():
    local, new, old = has("a", SEALED), Alive("b", "s", knows_leftovers_in="s"), Alive("b", "s")
    assert next_actions(document(DB, HELD, OPEN, Leader("b"), new), local) == []
    assert next_actions(document(DB, HELD, OPEN, Leader("b"), old), local) == [Unseal("db:0")]


@pytest.mark.parametrize(
    ("copy", "tells"),
    [(SEALED, False), (replace(SEALED, superseded=True), True), (replace(SEALED, epoch=2), True)],
)
def test_the_labels_tell_that_the_store_is_behind(copy, tells):
    assert has_later_epochs(document(DB, HELD), has("a", copy)) == tells


def test_a_ranks_token_does_not_take_the_leap_twice():
    rank = replace(HELD, epoch_lead=FLOOR)
    assert rank.handed_to("b", 2).fencing_token == rank.handed_to("b", FLOOR + 1).fencing_token == FLOOR + 2
