"""The worker's guards that a fault must strike within a moment to test, each set up by hand."""

import pytest
from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.leading import Control
from meshctl.model.members import Alive
from meshctl.model.moves import Move
from meshctl.model.policy import Policy
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Origin, Program, Reservation
from meshctl.model.spec import Spec
from meshctl.sched.worker.actions import (
    Adopt,
    Discard,
    Forget,
    Install,
    Keep,
    Kill,
    LocalState,
    Pull,
    Seal,
    SetFence,
    Start,
    Stop,
    Sync,
    Unseal,
)
from meshctl.sched.worker.durability import cut_short
from meshctl.sched.worker.reports import confirmed_epochs
from meshctl.sched.worker.steps import next_actions

DB = Program("db", "L", Spec(("db",)))
FENCED = replace(DB, spec=replace(DB.spec, on_loss="replace"))
HELD = Instance("db", 0, "L", "a", 1, reservation=Reservation(), generation=1, has_state=True, active=True)
STATE = Copy("db:0", CURRENT, "L", 1)
STAGED = Copy("db:0", INCOMING, "L", 2, "m1", verified=True)
RUNNING = Process("db:0", "L", 1, 1, "running", was_ready=True)
HANDOFF = Move("m1", ("db",), 0, "a", "b", "handoff")


def document(*records):
    return Document(Change(record.key, record, revision) for revision, record in enumerate(records, 1))


def steps(member, *things, **more):
    copies = {}
    for copy in (each for each in things if isinstance(each, Copy)):
        copies.setdefault(copy.id, {})[copy.slot] = copy
    processes = {each.id: each for each in things if isinstance(each, Process)}
    doc = document(*(each for each in things if not isinstance(each, Copy | Process)))
    return next_actions(doc, LocalState(member, "/data", copies, processes, {}, (), lambda *_: 7000, **more))


def written(actions):
    [write] = actions
    return write.edit.writes[HELD.key]


def test_the_claim_rests_on_the_move_and_on_the_instance():
    [claim] = steps("b", DB, HELD, HANDOFF, STAGED)
    assert (claim.edit.expects[HELD.key], claim.edit.expects[HANDOFF.key]) == (2, 3)
    assert (written([claim]).holder, written([claim]).epoch) == ("b", 2)


@pytest.mark.parametrize("flaw", [{"verified": False}, {"move": "m0"}, {"intact": False}])
def test_only_a_whole_copy_of_this_move_is_claimed(flaw):
    assert steps("b", DB, HELD, HANDOFF, replace(STAGED, **flaw))[-1] == Pull(HANDOFF)


def test_a_claimed_copy_is_installed_even_after_its_move_has_ended():
    assert steps("b", DB, replace(HELD, holder="b", epoch=2, arrived_by="m1"), STAGED) == [Install("db:0")]


def test_a_sealed_source_waits_for_the_end_of_the_move_though_the_target_is_down():
    sealed = replace(STATE, sealed_for="m1")
    assert steps("a", DB, HELD, HANDOFF, sealed) == []
    assert steps("a", DB, HELD, sealed) == [Unseal("db:0")]


def test_a_unit_stops_feeder_first_and_is_sealed_once_all_of_it_is_gone():
    web = Program("web", "L", Spec(("web",), colocate_with="db", feeds=("db",)))
    unit = (DB, web, HELD, replace(HELD, program="web"), STATE, replace(STATE, id="web:0"))
    move = replace(HANDOFF, programs=("web", "db"))
    assert steps("a", *unit, move, RUNNING, replace(RUNNING, id="web:0")) == [Stop("web:0")]
    assert steps("a", *unit, move, RUNNING) == [Stop("db:0")]
    assert steps("a", *unit, move, replace(RUNNING, state="stopping")) == []
    assert steps("a", *unit, move) == [Seal("db:0", "m1"), Seal("web:0", "m1")]


def test_a_handoff_waits_for_no_sync_and_a_stop_is_acknowledged_only_after_one():
    stopped = replace(RUNNING, state="stopped")
    assert steps("a", DB, HELD, HANDOFF, STATE, stopped) == [Seal("db:0", "m1")]
    halted = (replace(DB, stopped=True), HELD, STATE, stopped)
    assert steps("a", *halted) == [Sync("db:0", stopped)]
    assert not written(steps("a", *halted, synced={"db:0": stopped})).active


def test_the_agent_syncs_a_job_that_an_older_keeper_has_run():
    done = replace(RUNNING, state="done")
    assert steps("a", DB, HELD, STATE, done, keeper_syncs=False) == [Sync("db:0", done)]


def test_a_copy_that_was_left_unsynced_is_made_whole_only_if_the_machine_has_kept_its_power():
    left = (DB, replace(HELD, holder="b", epoch=2, arrived_by="m1"), replace(STATE, sealing="m1", superseded=True))
    stopped = replace(RUNNING, state="stopped")
    assert steps("a", *left, sealed_here={"db:0"}) == steps("a", *left, stopped) == [Keep("db:0", "m1")]
    assert steps("a", *left) == []
    assert steps("a", *left, replace(RUNNING, state="done")) == [Forget("db:0")]  # that record outlasts a reboot


def test_a_source_that_was_rebooted_in_a_handoff_gives_the_move_up():
    doc, has = document(DB, HELD, HANDOFF), LocalState("a", "/data", {"db:0": {CURRENT: STATE}}, {}, {}, (), int)
    assert cut_short(doc, has._replace(processes={"db:0": replace(RUNNING, state="stopped")})) == []
    [outcome] = cut_short(doc, has)
    [write] = next_actions(doc, has._replace(outcomes={"m1": outcome}))
    assert write.edit.writes[outcome.key].stage == "failed"


def test_the_holder_acknowledges_before_it_starts():
    acknowledged = written(steps("a", FENCED, replace(HELD, has_state=False, active=False), STATE))
    assert acknowledged == replace(HELD, fence_s=3.0)
    [start] = steps("a", FENCED, acknowledged, STATE)
    assert isinstance(start, Start)
    assert start.launch.fence_s == 3.0


def test_an_acknowledgement_rests_on_the_program_and_the_policy():
    [write] = steps("a", FENCED, HELD, Control(), STATE)
    assert write.edit.expects == {FENCED.key: 1, HELD.key: 2, Control.key_of(): 3}


def test_a_tighter_fence_is_enforced_before_it_is_acknowledged():
    mesh = (FENCED, replace(HELD, fence_s=9.0), STATE)
    assert steps("a", *mesh, replace(RUNNING, fence_s=9.0)) == [SetFence("db:0", 3.0)]
    assert written(steps("a", *mesh, replace(RUNNING, fence_s=3.0))).fence_s == 3.0


@pytest.mark.parametrize(("change", "fence_s"), [((DB,), None), ((FENCED, Control(Policy(fence=9.0))), 9.0)])
def test_a_looser_fence_is_acknowledged_before_it_is_enforced(change, fence_s):
    mesh = (*change, STATE, replace(RUNNING, fence_s=3.0))
    acknowledged = written(steps("a", *mesh, replace(HELD, fence_s=3.0)))
    assert steps("a", *mesh, acknowledged) == [SetFence("db:0", fence_s)]


def test_a_replaced_process_is_killed_and_not_asked_to_stop():
    replaced = replace(HELD, holder="b", epoch=2)
    assert steps("a", FENCED, replaced, STATE, replace(RUNNING, fence_s=3.0)) == [Kill("db:0")]


def test_missing_state_and_the_exit_are_two_writes():
    gone = replace(STATE, intact=False)
    assert steps("a", DB, HELD, gone, RUNNING) == [Stop("db:0")]
    missing = written(steps("a", DB, HELD, gone))
    assert (missing.missing, missing.active) == (True, True)
    assert written(steps("a", DB, missing, gone)) == replace(missing, active=False)


def test_an_adoption_that_was_cut_short_is_finished():
    recovered = HELD.handed_to("a", 3, origin=Origin("L", 1))
    assert steps("a", DB, recovered, Copy("db:0", "aside-L-1", "L", 3)) == [Adopt("db:0", "aside-L-1", "L", 3)]


@pytest.mark.parametrize(
    ("records", "epochs"),
    [
        ((Alive("a", "mine"), HELD), {"db:0": 1}),
        ((HELD,), {}),
        ((Alive("a", "another"), HELD), {}),
        ((Alive("a", "mine"), replace(HELD, holder="b", epoch=2)), {}),
    ],
)
def test_a_confirmation_needs_the_agents_own_key_and_the_member_as_holder(records, epochs):
    assert confirmed_epochs(document(*records), "a", "mine") == epochs


def test_a_first_directory_that_vanished_unused_is_not_kept_as_a_twin_of_the_next():
    unacknowledged = replace(HELD, has_state=False, active=False)
    assert steps("a", DB, unacknowledged, replace(STATE, intact=False)) == [Discard("db:0", CURRENT)]


@pytest.mark.parametrize("mesh", [(), (DB, replace(HELD, lineage="later")), (DB, replace(HELD, epoch=0))])
def test_of_what_the_document_does_not_know_only_a_torn_copy_is_deleted(mesh):
    assert steps("b", *mesh, STAGED) == []
    assert steps("b", *mesh, replace(STAGED, verified=False)) == [Discard("db:0", INCOMING)]
