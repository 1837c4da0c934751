"""What a member writes and looks at is bounded by what is live there, and the mesh still knows of the rest."""

import pytest
from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.codec import encode
from meshctl.model.copies import CURRENT, Copy
from meshctl.model.document import Document
from meshctl.model.errors import MeshError
from meshctl.model.leading import Control
from meshctl.model.members import Alive, Leftover, Load, Member, Release, Report, Use
from meshctl.model.policy import Policy
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program, Reservation, Result
from meshctl.model.spec import Spec
from meshctl.sched.commands.recovery import recover
from meshctl.sched.scheduler import Scheduler
from meshctl.sched.worker.actions import Forget, LocalState
from meshctl.sched.worker.inventory import VISITS, Inventory
from meshctl.sched.worker.reports import FEW, MANY, joining_report, leftovers_edit, report_of
from meshctl.sched.worker.steps import next_actions
from tests.support.seeding import document

ALIVE = Alive("a", "s", knows_leftovers_in="s")
JOINED = (Member("a", "id", 4, 1 << 30), Release("a", "0.2.0"), ALIVE, Load("a"))
JOB = Program("j", "L", Spec(("x",), kind="job"))
DONE = Instance("j", 0, "L", "a", 1, generation=1, has_state=True, result=Result("done", 1, 0))
STATE = Copy("j:0", CURRENT, "L", 1)
FAILURE = Process("j:0", "L", 1, 1, "failed", restarts=3, exit_code=7, reason="exited with status 7")

# What becomes of a job's program, its instance and its copy on a; None: the store has lost it.
PASTS = {
    "done": (JOB, DONE, STATE),
    "failed": (JOB, replace(DONE, result=Result("failed", 1, 7), last_run=FAILURE), STATE),
    "moved": (JOB, replace(DONE, holder="b", epoch=2), replace(STATE, sealed_for="m", superseded=True)),
    "removed": (replace(JOB, removed=True), DONE, STATE),
    "unknown": (None, None, STATE),
}


def local(*copies, processes=(), **fields):
    slots = {copy.id: {copy.slot: copy} for copy in copies}
    return LocalState("a", "/d", slots, {each.id: each for each in processes}, {}, (), int, **fields)


class Past:
    def __init__(self, kind, count, *others):
        program, instance, copy = PASTS[kind]
        names = [f"j{number:04}" for number in range(count)]
        records = [each for n in names if program for each in (replace(program, name=n), replace(instance, program=n))]
        self.doc = document(ALIVE, *records, *others)
        self.has, self.inventory = local(*(replace(copy, id=f"{name}:0") for name in names)), Inventory()

    def apply(self, key, record):
        change = Change(key, record, 2 if record else 0)
        self.inventory.follow(self.doc, change, self.doc.apply(change))

    def report(self):
        """Writes it, after the leftovers. Returns it, and how many of those there were."""
        self.inventory.refresh(self.doc, self.has)
        while self.inventory.is_behind:
            self.inventory.refresh(self.doc, self.has)
        written = 0
        while self.inventory.unlisted:
            edit, batch = leftovers_edit(self.doc, "a", self.inventory)
            for key, record in edit.writes.items():
                self.apply(key, record)
            self.inventory.listed(batch)
            written += len(batch)
        report = report_of(self.doc, self.has, self.inventory, {})
        self.apply(report.key, report)
        return report, written

    def visit_all(self):
        while self.inventory.visited(self.inventory.to_visit(), (), ()):
            pass


@pytest.mark.parametrize("kind", PASTS)
def test_a_long_past_is_written_once_and_visited_once(kind):
    past = Past(kind, 250)
    listed = 0 if kind in ("done", "failed") else 250
    assert past.report() == (Report("a"), listed)
    assert len(past.doc.ids_with_copies()) == listed
    past.visit_all()

    past.has.copies["j:0"] = {CURRENT: STATE}
    for record in (JOB, replace(DONE, result=None, reservation=Reservation())):
        past.apply(record.key, record)
    assert past.report() == (Report("a", copies=(STATE,)), 0)
    assert past.inventory.to_visit() == ["j:0"]


@pytest.mark.parametrize("kind", ["failed", "moved", "removed", "unknown"])
@pytest.mark.parametrize(("count", "others"), [(FEW, ()), (250, (Alive("old"),))])
def test_the_report_repeats_what_the_first_release_needs(kind, count, others):
    report, _ = Past(kind, count, *others).report()
    assert len(report.processes if kind == "failed" else report.copies) == count


def test_even_for_the_first_release_a_report_stays_small_enough_to_store():
    assert len(encode(Past("moved", 2 * MANY, Alive("old")).report()[0])) < 300_000


def test_a_join_says_that_it_is_partial_and_drops_nothing_that_was_listed():
    has = Past("unknown", MANY + 1).has
    listed = (has.copies["j0007:0"][CURRENT],)
    assert joining_report(has, None) == Report("a", partial=True)
    assert joining_report(has, Report("a", copies=listed)) == Report("a", copies=listed, partial=True)
    assert len(joining_report(Past("unknown", MANY).has, None).copies) == MANY


def test_a_new_session_mends_the_stored_leftovers():
    past = Past("moved", 3)
    past.report()
    stored = {each.id: each for each in past.doc.leftovers.values() if each.id != "j0001:0"}
    past.inventory.compare(stored | {"gone:0": Leftover("a", "gone:0", (STATE,))})
    past.inventory.refresh(past.doc, past.has)
    assert leftovers_edit(past.doc, "a", past.inventory)[1] == {
        "j0001:0": past.doc.leftovers["a@j0001:0"],
        "gone:0": None,
    }


def test_those_that_keep_failing_hold_up_no_other():
    past = Past("done", 2 * VISITS)
    past.inventory.refresh(past.doc, past.has)
    failing = past.inventory.to_visit()
    past.inventory.visited(failing, failing, failing)
    assert set(past.inventory.to_visit()).isdisjoint(failing)


def test_the_keeper_forgets_a_job_only_once_its_end_is_in_the_store():
    instance, has = replace(DONE, result=None, active=True), local(STATE, processes=[FAILURE])
    notes = []
    while (actions := next_actions(document(JOB, instance), has)) != [Forget("j:0")]:
        instance, *others = actions[0].edit.writes.values()
        notes += [each.note.text for each in others]
    assert document(JOB, instance).process_of(instance) == FAILURE and not instance.active
    assert notes == ["j:0 on a: exited with status 7; it has failed"]


def test_why_a_job_failed_is_known_while_the_report_still_has_it_running():
    instance = replace(DONE, result=Result("failed", 1, 7), last_run=FAILURE)
    running, again = Process("j:0", "L", 1, 1, "running"), Process("j:0", "L", 1, 2, "running")
    assert document(JOB, instance, Report("a", {"j:0": running})).process_of(instance) == FAILURE
    assert document(JOB, instance, Report("a", {"j:0": again})).process_of(instance) == again


@pytest.mark.parametrize(("size", "uses"), [(1000, []), (5 << 20, [Use(disk=5 << 20)])])
def test_the_size_of_a_large_state_is_written_into_its_instance(size, uses):
    actions = next_actions(document(JOB, DONE), local(STATE, sizes={"j:0": {STATE: size}}))
    assert [each.edit.writes[DONE.key].last_use for each in actions] == uses


def decided(*records):
    """The document after the leader's steps."""
    scheduler, doc = Scheduler("a"), document(Control(policy=Policy(keep_copies_for=0)), *JOINED, *records)
    changes = list(doc.entries.values())
    for now in range(4):
        writes = [pair for edit in scheduler.step(changes, now) for pair in edit.writes.items()]
        changes = [Change(key, record, now + 2 if record else 0) for key, record in writes]
        for change in changes:
            doc.apply(change)
    return doc


def test_nothing_starts_empty_while_a_member_may_have_its_state():
    assert decided(JOB, Report("a")).instances["j:0"].holder == "a"
    assert "a has state for j" in decided(JOB, Report("a"), Leftover("a", "j:0", (STATE,))).why("j")
    listing = decided(JOB, Report("a", partial=True))
    assert not listing.instances and "a has yet to list" in listing.why("j")
    with pytest.raises(MeshError, match="yet to list"):
        recover(listing, "j", "id")


def test_a_removed_job_is_purged_only_after_its_holder_has_listed_its_state_and_deleted_it():
    removed, listed = replace(JOB, removed=True), Leftover("a", "j:0", (STATE,))
    assert decided(removed, DONE, Report("a")).instances["j:0"].holder == "a"
    erased = decided(removed, DONE, Report("a"), listed).instances["j:0"]
    assert erased.erased_through == 1
    assert decided(removed, erased, Report("a", partial=True)).instances
    assert not decided(removed, erased, Report("a")).programs


def test_a_forgotten_members_leftovers_count_for_nothing_and_are_dropped():
    leftover = Leftover("gone", "j:0", (STATE,))
    assert not Document([Change(leftover.key, leftover, 1)]).copies_of("j:0")
    assert not decided(leftover).leftovers
