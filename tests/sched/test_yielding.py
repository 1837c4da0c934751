"""What a member does for its owner by itself."""

import pytest
from msgspec.structs import replace

from meshctl.model.copies import CURRENT, Copy
from meshctl.model.members import Marks, OwnerClaim
from meshctl.model.moves import Move, Outcome
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program, Reservation
from meshctl.model.spec import Spec
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.owner_claim import LocalClaim, following, to_store
from meshctl.sched.worker.steps import next_actions
from tests.support.seeding import document

HANDOFF = Move("m", ("p",), 0, "a", "b", "handoff")


def steps(on_owner, *, busy, process=None, move=None, known=True, hook=(), **has):
    program = Program("p", "l", Spec(("x",), on_owner=on_owner, before_stop=hook))
    instance = Instance("p", 0, "l", "a", 1, reservation=Reservation(), generation=1, has_state=True, active=True)
    doc = document(*(each for each in (program, instance, move) if each and known))
    launched = {"state": "running", "on_owner": "stay" if known else on_owner}
    processes = {} if process is None else {"p:0": Process("p:0", "l", 1, 1, **launched | process)}
    holdings = LocalState("a", "/d", {"p:0": {CURRENT: Copy("p:0", CURRENT, "l", 1)}}, processes, {}, (), int)
    return [type(each).__name__ for each in next_actions(doc, holdings._replace(claimed=busy, **has))]


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("on_owner", "busy", "frozen", "expected"),
    [
        ("move", True, (), []),
        ("stay", True, ("owner",), ["Thaw"]),
        ("freeze", True, (), ["Freeze"]),
        ("freeze", True, ("fence",), ["Freeze"]),
        ("freeze", True, ("owner",), []),
        ("freeze", False, ("fence", "owner"), ["Thaw"]),
        ("evict", False, (), []),
        ("evict", True, (), ["Evict"]),
        ("evict", True, ("owner",), ["Evict"]),
        ("evict", True, ("fence",), []),
        ("evict", True, ("snapshot",), []),
    ],
)
def test_a_running_guest_with_or_without_the_document(known, on_owner, busy, frozen, expected):
    assert steps(on_owner, busy=busy, process={"frozen": frozen}, known=known) == expected


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("on_owner", "rule", "expected"),
    [
        ("stay", "move", []),
        ("stay", "freeze", ["Freeze"]),
        ("move", "evict", ["Evict"]),
        ("freeze", "evict", ["Evict"]),
        ("freeze", "move", ["Freeze"]),
        ("evict", "freeze", ["Evict"]),
    ],
)
def test_the_members_rule_is_the_least_that_a_guest_does(known, on_owner, rule, expected):
    assert steps(on_owner, busy=True, process={}, known=known, owner_rule=rule) == expected
    assert steps(on_owner, busy=False, process={}, known=known, owner_rule=rule) == []


@pytest.mark.parametrize("on_owner", ["freeze", "evict"])
def test_it_starts_only_once_the_member_is_free(on_owner):
    stopped = {"state": "stopped"}
    assert steps(on_owner, busy=True, process=stopped) == ["Sync"]
    synced = {"p:0": Process("p:0", "l", 1, 1, "stopped", on_owner="stay")}
    assert steps(on_owner, busy=True, process=stopped, synced=synced) == []
    assert steps("stay", busy=True, process=stopped, owner_rule=on_owner) == ["Sync"]
    assert steps(on_owner, busy=False, process=stopped, synced=synced, sensed="a person") == []
    assert steps(on_owner, busy=False, process=stopped) == ["Start"]


def test_a_frozen_guest_is_thawed_for_its_hook_and_frozen_again_if_that_fails():
    leaving = {"busy": True, "move": HANDOFF, "hook": ("save",)}
    assert steps("freeze", process={"frozen": ("owner",)}, **leaving) == ["Thaw"]
    assert steps("freeze", process={}, **leaving) == ["RunHooks"]
    assert steps("freeze", process={}, cleared={("m", "handoff")}, **leaving) == ["Stop"]
    assert steps("freeze", process={}, outcomes={"m": Outcome("m", "a", "failed")}, **leaving) == ["Write", "Freeze"]


def test_a_move_to_a_member_that_has_just_become_busy_still_ends():
    arriving = Move("m", ("p",), 0, "b", "a", "starting")
    assert steps("evict", busy=True, move=arriving) == ["Write"]
    assert steps("evict", busy=False, move=arriving) == ["Start"]


def test_a_program_whose_user_is_no_longer_allowed_is_stopped():
    assert steps("move", busy=False, process={}, allows_user=lambda _: False) == ["Stop"]


def marks(id=None, for_s=None):
    return Marks("a", cordoned=True, claim=id and OwnerClaim(id, for_s))


@pytest.mark.parametrize(
    ("claim", "stored", "holds", "written"),
    [
        (LocalClaim("mine", 160, unsent=True), marks(), True, marks("mine", 60)),
        (LocalClaim("mine", unsent=True), marks("theirs"), True, marks("mine")),
        (LocalClaim("mine", 160, unsent=True), marks("mine", 90), True, marks("mine", 90)),
        (LocalClaim("mine", 99, unsent=True), marks(), False, marks()),
        (LocalClaim(unsent=True), marks("theirs"), False, marks()),
        (LocalClaim("mine"), marks(), False, marks()),
        (LocalClaim(), marks("theirs", 5), True, marks("theirs", 5)),
        (LocalClaim("theirs", 99), marks("theirs", 5), False, marks()),
        (LocalClaim("mine"), None, True, marks("mine")),
    ],
)
def test_the_claim_and_the_store(claim, stored, holds, written):
    claim = following(claim, stored, now=100)
    assert (claim.holds(100), to_store(claim, stored or marks(), 100)) == (holds, written)


@pytest.mark.parametrize(("said", "answer"), [("mine", None), ("mine", "theirs"), (None, "theirs")])
def test_a_word_that_reached_the_store_unseen_does_not_undo_the_answer_to_it(said, answer):
    claim = LocalClaim(said, unsent=True, word="w")
    answered = replace(to_store(claim, marks("earlier"), 100), claim=answer and OwnerClaim(answer))
    claim = following(claim, answered, now=100)
    assert (claim.id, to_store(claim, answered, 100)) == (answer, answered)
