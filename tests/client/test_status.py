import pytest
from msgspec.structs import replace

from meshctl.client.sched_status import sched_status_of
from meshctl.client.status import status_of
from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.leading import Candidate, CandidateList, Leader, MeshTime, MoveBudget
from meshctl.model.members import Report
from meshctl.model.programs import Result
from tests.support.seeding import GIB, document, member, placed, report

PROGRAM, INSTANCE = placed("web", "a", cpu=0.5, mem=GIB, watts=30.0)


def status(*records):
    return status_of(document(*member("a", watts=100.0), *member("b", up=False), *records), "store", "mesh")


@pytest.mark.parametrize(
    ("program", "instance", "process", "state", "pid"),
    [
        ({}, {}, {}, "running", 412),
        ({}, {"holder": None}, {}, "pending", None),
        ({}, {"holder": "b"}, {}, "lost", None),
        ({}, {"missing": True}, {}, "lost", None),
        ({}, {"epoch": 2}, {}, "starting", None),
        ({}, {}, {"state": "backoff", "pid": None}, "starting", None),
        ({}, {}, {"frozen": ("owner",)}, "frozen", 412),
        ({}, {"result": Result("done", 1, 0)}, {"state": "done"}, "done", None),
        ({}, {"result": Result("failed", 1, 3)}, {"state": "failed"}, "failed", None),
        ({"generation": 2}, {"result": Result("done", 1, 0)}, {"state": "done"}, "starting", None),
        ({"stopped": True}, {}, {}, "running", 412),
        ({"stopped": True}, {"active": False}, {}, "stopped", None),
    ],
)
def test_an_instances_state(program, instance, process, state, pid):
    mesh = status(replace(PROGRAM, **program), replace(INSTANCE, **instance), report("a", "web", **process))
    (found,) = mesh.programs["web"].instances
    assert (found.state, found.pid) == (state, pid)


def test_what_is_no_longer_declared_shows_until_it_has_exited():
    removed, spare = replace(PROGRAM, removed=True), replace(INSTANCE, index=1)
    assert status(removed, INSTANCE).programs["web"].instances[0].reason == "it is being stopped"
    assert status(removed, replace(INSTANCE, active=False)).programs == {}
    assert len(status(PROGRAM, INSTANCE, spare).programs["web"].instances) == 2
    assert len(status(PROGRAM, INSTANCE, replace(spare, active=False)).programs["web"].instances) == 1


def test_totals_count_the_members_that_are_up():
    mesh = status(PROGRAM, INSTANCE)
    assert (mesh.totals.unused.cpu, mesh.totals.unused.mem, mesh.totals.unused.watts) == (3.5, 7 * GIB, 70)
    assert mesh.totals.capacity == mesh.members["a"].capacity


def test_a_members_problem_is_the_reason():
    mesh = status(PROGRAM, INSTANCE, Report("a", problems={"web:0": "the disk is full"}))
    assert mesh.programs["web"].instances[0].reason == "the disk is full"


def test_copies_that_the_document_does_not_know_are_reported():
    copies = (
        Copy("web:0", CURRENT, "line", 1),
        Copy("web:0", "aside-old-4", "old", 4),
        Copy("db:0", CURRENT, "other", 2),
        Copy("db:0", INCOMING, "other", 3),
    )
    found = status(PROGRAM, INSTANCE, Report("a", copies=copies)).unknown_copies
    assert [(copy.instance, copy.epoch) for copy in found] == [("db:0", 2), ("web:0", 4)]


def test_timers_run_on_from_the_saved_clock_only_under_a_leader():
    listing = CandidateList((Candidate("web", 0, "a", "b", 0.4, 110, 90, "hold"),), 1)
    records = [MeshTime(now=100, wall=5000), listing, MoveBudget(starts=(10, 50, 60, 70))]
    led = sched_status_of(document(*records, Leader("a")), wall=5003)
    assert (led.candidates[0].hold_left_s, led.candidates[0].dwell_left_s) == (7, 0)
    assert (led.budget.used, led.budget.next_in_s) == (3, 7)
    assert sched_status_of(document(*records), wall=5003).candidates[0].hold_left_s == 10
