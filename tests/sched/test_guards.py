"""The leader's guards against what well-behaved simulated members never do."""

import pytest
from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.edit import Edit
from meshctl.model.members import Report
from meshctl.model.moves import Outcome
from meshctl.model.process import Process
from meshctl.sched import pause
from meshctl.sched.batches import MAX_KEYS, batches
from meshctl.sched.commands import operators
from meshctl.sched.explain import explain, plan
from meshctl.sched.scheduler import Scheduler
from meshctl.sched.tracker.lineup import MOST_LISTED
from meshctl.sched.view.books import Amounts, Booking, Books
from tests.sched.meshes import instants

SIZE = {"cpu": 8, "mem": "16GiB"}


class Mesh:
    """After one instant, in which the members report their load, the test speaks for them."""

    def __init__(self, programs, members="ab", **policy):
        tables = {"sim": {"duration": 0}, "policy": policy, "members": dict.fromkeys(members, SIZE)}
        (simulation,) = instants(tables | {"programs": programs})
        self.ledger, self.doc, self.leader = simulation.ledger, simulation.ledger.doc, simulation.leader

    def kinds(self, now):
        return [note.kind for note in self.leader.step(now)]

    def lose(self, member):
        self.ledger.commit(Edit(self.doc).delete(self.doc.alive[member].key))


def moving_unit():
    mesh = Mesh({"db": {"on": "a"}, "web": {"on": "a", "colocate_with": "db"}})
    mesh.ledger.commit(operators.move(mesh.doc, "db", "b", "m"))
    assert mesh.kinds(1) == ["move_started"]
    return mesh


def test_booking_or_releasing_twice_is_an_error():
    books = Books()
    books.book("p:0", "a", Booking(Amounts(1000)))
    with pytest.raises(ValueError, match="already booked"):
        books.book("p:0", "a", Booking(Amounts(1000)))
    books.release("p:0", "a")
    with pytest.raises(ValueError, match="not booked"):
        books.release("p:0", "a")
    assert books.totals["a"] == Amounts()


@pytest.mark.parametrize(
    ("outcome", "phase"),
    [
        (Outcome("m", "b", "copied", ("db", "web")), "handoff"),
        (Outcome("m", "b", "copied", ("db",)), "copying"),
        (Outcome("earlier", "b", "copied", ("db", "web")), "copying"),
        (Outcome("m", "a", "copied", ("db", "web")), "copying"),
    ],
)
def test_only_the_targets_outcome_for_the_whole_unit_and_this_move_counts(outcome, phase):
    mesh = moving_unit()
    mesh.ledger.put(outcome)
    mesh.kinds(2)
    assert mesh.doc.moves["m"].phase == phase


def test_a_wait_within_stop_timeout_is_no_stall():
    mesh = moving_unit()
    mesh.ledger.put(replace(mesh.doc.moves["m"], phase="handoff"))
    mesh.kinds(2)
    assert "move_failed" not in mesh.kinds(2 + 90 + 2 * 30)
    assert "move_failed" in mesh.kinds(3 + 90 + 2 * 30)


def test_an_abort_is_conditional_on_the_move_so_a_claim_beats_it():
    mesh = moving_unit()
    mesh.lose("b")
    move = mesh.doc.moves["m"]
    edits = mesh.leader.scheduler.step(mesh.ledger.changes_for("leader"), 2)
    (abort,) = (edit for edit in edits if move.key in edit.writes)
    mesh.ledger.put(replace(move, phase="starting"))
    with pytest.raises(RuntimeError, match=move.key):
        mesh.ledger.commit(abort)


def test_a_target_lost_after_its_claim_stays_the_holder():
    mesh = moving_unit()
    claimed = [replace(each.handed_to("b", 2), has_state=True) for each in mesh.doc.instances.values()]
    mesh.ledger.put(replace(mesh.doc.moves["m"], phase="starting"), *claimed)
    mesh.lose("b")
    assert mesh.kinds(2) == ["move_failed", "member_down", "lost", "lost"]
    assert {each.holder for each in mesh.doc.instances.values()} == {"b"}


@pytest.mark.parametrize(("fence_s", "holder"), [(3.0, "b"), (None, "a"), (30.0, "a")])
def test_an_exclusive_instance_is_replaced_only_behind_an_acknowledged_fence(fence_s, holder):
    mesh = Mesh({"db": {"on": "a", "on_loss": "replace"}})
    mesh.ledger.put(replace(mesh.doc.instances["db:0"], fence_s=fence_s))
    mesh.lose("a")
    mesh.kinds(1)
    mesh.kinds(10)
    assert mesh.doc.instances["db:0"].holder == holder


def test_a_replacement_is_conditional_on_the_holder_not_having_joined_again():
    mesh = Mesh({"db": {"on": "a", "on_loss": "replace"}})
    mesh.lose("a")
    mesh.kinds(1)
    (batch,) = batches(mesh.leader.scheduler.step(mesh.ledger.changes_for("leader"), 10))
    mesh.ledger.put(mesh.doc.members["a"])
    with pytest.raises(RuntimeError, match="d/member/a"):
        mesh.ledger.commit(batch)


def test_edits_that_were_not_committed_are_decided_again():
    mesh = Mesh({"db": {"on": "a"}, "web": {"on": "a"}})
    mesh.ledger.commit(operators.drain(mesh.doc, "a"))
    scheduler = mesh.leader.scheduler
    first = scheduler.step(mesh.ledger.changes_for("leader"), 1)
    assert scheduler.view.doc.entries.keys() == mesh.doc.entries.keys()
    assert [note.kind for edit in first for note in edit.notes] == ["move_started", "waiting"]
    assert [edit.writes for edit in scheduler.step([], 1)] == [edit.writes for edit in first]


def test_an_unreadable_record_is_reported_once_and_never_taken_for_a_removal():
    mesh = Mesh({"db": {"on": "a"}})
    scheduler = Scheduler("x")
    broken = Change("d/instance/db:0", None, 99, error="record d/instance/db:0 cannot be read")
    edits = scheduler.step([*mesh.ledger.listing(), broken], 1)
    assert [note.kind for edit in edits for note in edit.notes] == ["leader", "waiting", "warning"]
    assert not any(broken.key in edit.writes for edit in edits)
    scheduler.committed(edits[0].notes)
    again = [note for edit in scheduler.step([], 2) for note in edit.notes]
    assert [note.kind for note in again] == ["waiting", "warning"]  # they were in a transaction that failed
    scheduler.committed(again)
    assert "warning" not in [note.kind for edit in scheduler.step([], 2) for note in edit.notes]


def test_a_changed_program_restarts_one_replica_at_a_time():
    mesh = Mesh({"web": {"on": ["a", "b"], "replicas": 2}})

    def running(member, index, generation):
        process = Process(f"web:{index}", "sim", 1, generation, "running")
        mesh.ledger.put(Report(member, {process.id: process}))

    def generations(now):
        mesh.kinds(now)
        return [each.generation for _, each in sorted(mesh.doc.instances.items())]

    running("a", 0, 1)
    running("b", 1, 1)
    mesh.ledger.put(replace(mesh.doc.programs["web"], generation=2))
    assert generations(1) == generations(2) == [2, 1]
    running("a", 0, 2)
    assert generations(3) == [2, 2]


def test_many_candidates_do_not_flood_the_notes_but_an_owner_gets_every_reason():
    mesh = Mesh({f"p{n:03}": {"on": "a", "use_cpu": 0.15} for n in range(120)})
    assert (len(mesh.doc.candidate_list.candidates), mesh.doc.candidate_list.total, len(mesh.doc.histories)) == (
        MOST_LISTED,
        120,
        1,
    )
    mesh.ledger.commit(operators.owner_busy(mesh.doc, "a", "claim"))
    mesh.kinds(1)
    assert mesh.doc.why("p119") == "p119 would gain from a move, and waits behind more pressing ones"


def test_a_large_placement_is_split_into_transactions_that_etcd_accepts():
    mesh = Mesh({})
    template = Mesh({"p": {}}).doc.programs["p"]
    mesh.ledger.put(*(replace(template, name=f"p{n}") for n in range(200)))
    packed = list(batches(mesh.leader.scheduler.step(mesh.ledger.changes_for("leader"), 1)))
    assert all(max(len(batch.writes), len(batch.expects)) <= MAX_KEYS for batch in packed)
    assert sum(note.kind == "placed" for batch in packed for note in batch.notes) == 200


def test_explain_gives_each_members_terms_or_its_rejection():
    mesh = Mesh({"web": {"on": "a", "cpu": 2, "mem": "4GiB"}, "db": {"on": "a", "cpu": 4, "mem": "8GiB"}}, "abc")
    mesh.ledger.commit(operators.cordon(mesh.doc, "c"))
    b, a, c = explain(mesh.doc, "web", None).members
    assert (a.current, a.cpu_use, a.headroom, a.crowding, a.score) == (True, 0.5, 0.375, 0, 1.375)
    assert (b.score, b.gain) == (1.875, 1.875 / 1.375 - 1)
    assert (c.member, c.rejected, c.score) == ("c", "cordoned", None)


def test_plan_shows_what_would_move_with_no_timers_and_writes_nothing():
    mesh = Mesh({name: {"on": "a", "cpu": 2} for name in "xyz"}, "abc", min_gain=0.1)
    mesh.ledger.commit(pause.begin(mesh.doc, "pause"))
    before = dict(mesh.doc.entries)
    assert [(move.programs, move.target) for move in plan(mesh.doc)] == [(("x",), "b"), (("y",), "c")]
    assert mesh.doc.entries == before


def test_programs_for_every_member_are_paired_by_member_when_their_indices_differ():
    mesh = Mesh({"db": {"replicas": "all"}, "web": {"replicas": "all", "colocate_with": "db"}})
    db, web = mesh.doc.replicas_of("db"), mesh.doc.replicas_of("web")
    crossed = Edit(mesh.doc).put(replace(web[0], holder="b")).delete(web[1].key, db[1].key)
    mesh.ledger.commit(crossed)
    mesh.kinds(1)
    holders = {id: instance.holder for id, instance in mesh.doc.instances.items()}
    assert (holders["db:0"], holders["web:0"]) == ("a", "b")
    assert sorted((id.partition(":")[0], holder) for id, holder in holders.items()) == [
        ("db", "a"), ("db", "b"), ("web", "a"), ("web", "b"),
    ]  # fmt: skip
