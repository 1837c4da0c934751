"""Programs from one file can share a setup. Only a job fails with it."""

import pytest

from meshctl.model.process import Process, Spent
from meshctl.model.programs import Instance, Program, Reservation
from meshctl.model.ranks import Call
from meshctl.model.spec import Spec
from meshctl.sched.worker.actions import LocalState, Prepare
from meshctl.sched.worker.endings import end_step
from meshctl.sched.worker.supplies import prepare_steps
from tests.support.seeding import document

FAILED = Process("@setup", "L", 1, 1, "failed", exit_code=1, reason="its setup has failed", spent=Spent(1))


@pytest.mark.parametrize(
    ("keys", "fails"),
    [({"kind": "job"}, True), ({"kind": "service"}, False), ({"kind": "job", "lockstep": True}, False)],
    ids=["job", "service", "group"],
)
def test_a_setup_that_has_failed_for_a_job_is_tried_again_for_a_service_or_a_group(keys, fails):
    program = Program("p", "L", Spec(("x",), setup=("install",), **keys))
    call = Call(1, 1, "a", 7000) if program.spec.lockstep else None
    instance = Instance("p", 0, "L", "a", 1, reservation=Reservation(1.0), generation=1, call=call)
    doc = document(program, instance)
    has = LocalState("a", "/d", {}, {}, {}, (), int, failed_setups={(program.supplies, "L", 1): FAILED})

    assert (end_step(doc, has, program, instance) is not None) == fails
    assert prepare_steps(doc, has, ["p:0"]) == ([] if fails else [Prepare("p:0", program.supplies, 1)])
