"""Which replica a proxy chooses, in the moments that a live mesh passes through too quickly."""

import pytest
from msgspec.structs import replace

from meshctl.model.members import Alive, Member, Report
from meshctl.model.moves import Move, Outcome
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program, Reservation
from meshctl.model.spec import Spec
from meshctl.peer.forwarding.routing import FOREWARNED_S, Router
from meshctl.sched.reaching import RouteFinder
from tests.support.seeding import document

PROGRAM = Program("web", "line", Spec(("serve",), ports={"main": 80}))
INSTANCE = Instance("web", 0, "line", holder="a", epoch=2, reservation=Reservation(), generation=1, active=True)
PROCESS = Process("web:0", "line", 2, 1, "running")
MOVE = Move("m", ("web",), 0, "a", "b")


class Following(Router):
    def __init__(self):
        super().__init__()
        self.finder = RouteFinder("main")


def reported(**changes):
    return Report("a", {"web:0": replace(PROCESS, **changes)})


def chosen(router, *records, up=True, now=0.0):
    usual = [PROGRAM, INSTANCE, Member("a", "id", 1, 1, address="[::1]:7"), reported(), *([Alive("a")] if up else [])]
    doc = document(*usual, *records)
    router.update(router.finder.find(doc, doc, doc.programs["web"], doc.instances.values()), now)
    return router.choose(now)


@pytest.mark.parametrize(
    "record",
    [
        reported(state="starting"),
        reported(frozen=("owner",)),
        reported(epoch=1),
        replace(PROGRAM, stopped=True),
        replace(INSTANCE, generation=2),
        replace(MOVE, phase="handoff"),
    ],
)
def test_none_goes_to_one_that_is_not_ready_or_is_about_to_stop(record):
    router = Following()
    assert chosen(router, MOVE)[1:] == ("::1", 80)
    assert chosen(router, record) is None


def test_connections_are_held_ahead_of_a_handoff_but_not_for_one_that_never_comes():
    router, copied = Following(), Outcome("m", "b", "copied")
    assert chosen(router, MOVE, copied) is None
    assert chosen(router, MOVE, copied, now=FOREWARNED_S)


def test_a_process_keeps_its_port_until_it_restarts_for_a_change():
    router, changed = Following(), replace(PROGRAM, generation=2, spec=replace(PROGRAM.spec, ports={"main": 81}))
    assert chosen(router).port == chosen(router, changed).port == 80
    assert chosen(router, changed, reported(generation=2)).port == 81


def test_with_its_agent_down_a_program_is_trusted_until_it_refuses_once():
    router = Following()
    assert chosen(router, replace(INSTANCE, fence_s=3), up=False) is None
    router.failed(chosen(router, up=False), 0, 0, refused=True)
    assert chosen(router, up=False, now=60) is None
    assert chosen(router, now=60)
