"""Fair turns, and which members a member exchanges state with."""

import pytest
from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput
from meshctl.model.members import Member
from meshctl.model.meshfile import MeshFile
from meshctl.model.program_input import parse_programs
from meshctl.model.programs import Program
from meshctl.model.roles import Grant, Login
from meshctl.model.spec import Spec
from meshctl.sched.commands import applying, granting, operators, users
from meshctl.sched.worker.trust import may_stand_by, why_not_move_to, why_not_take_from
from tests.sched.test_guards import Mesh
from tests.support.seeding import document

TOKEN = "0" * 8


def with_users(**policy):
    mesh = Mesh({}, members="a", reserve=0, **policy)
    mesh.ledger.put(*(Grant(name, "user", TOKEN, account="guest") for name in ("ana", "bob")))
    return mesh


def submit(mesh, name, count, *, as_array, **keys):
    keys = {"command": "x", "kind": "job", "cpu": 1, **keys}
    tables = {name: keys | {"array": f"1-{count}"}} if as_array else {f"{name}{n:02}": keys for n in range(count)}
    specs = {each: spec for name, table in tables.items() for each, spec in parse_programs(name, table).items()}
    for edit in applying.apply(mesh.doc, MeshFile({}, specs), "", "L"):
        mesh.ledger.commit(edit)


def booked(mesh):
    return [sum(id.startswith(name) for id in mesh.doc.in_use_on("a")) for name in ("ana", "bob")]


@pytest.mark.parametrize("as_array", [True, False])
def test_two_backlogs_share_an_empty_mesh_by_cores(as_array):
    mesh = with_users()
    submit(mesh, "ana.x", 20, as_array=as_array)
    submit(mesh, "bob.x", 20, as_array=as_array, cpu=2)
    mesh.kinds(1)
    assert booked(mesh) == [4, 2]


@pytest.mark.parametrize("as_array", [True, False])
@pytest.mark.parametrize(("limit", "after"), [(0, [7, 1]), (5, [8, 0])])
def test_room_goes_to_the_user_with_fewer_cores_unless_an_admin_allows_a_higher_priority(as_array, limit, after):
    mesh = with_users(user_priority=limit)
    submit(mesh, "ana.x", 50, as_array=as_array, priority=5)
    mesh.kinds(1)
    submit(mesh, "bob.x", 1, as_array=as_array)
    mesh.kinds(2)
    assert booked(mesh) == [8, 0]
    mesh.ledger.commit(operators.stop(mesh.doc, mesh.doc.instances[min(mesh.doc.in_use_on("a"))].program))
    mesh.kinds(3)
    assert booked(mesh) == after


def labelled(spec, **given):
    members = [Member(name, name, 1, 1, labels={"vault": "yes", "gpu": "true"}) for name in ("a", "b", "stranger")]
    grants = [Grant(name, "member", TOKEN, labels=given.get(name, {})) for name in "ab"]
    return document(Program("db", "L", spec), *members, *grants)


def after(doc, edit: Edit):
    kept = (entry.record for key, entry in doc.entries.items() if key not in edit.writes)
    return document(*kept, *filter(None, edit.writes.values()))


def allowed(doc, member):
    gives, takes = (not why(doc, ["db"], member) for why in (why_not_move_to, why_not_take_from))
    return gives, takes, may_stand_by(doc, "db", member)


def test_a_members_own_word_counts_only_for_its_hardware():
    doc = labelled(Spec(require=("vault=yes", "gpu=true"), standbys=1), a={"vault": "yes"})
    assert [allowed(doc, name) for name in ("a", "b", "stranger")] == [(True,) * 3, (False,) * 3, (False,) * 3]
    assert allowed(after(doc, granting.revoke(doc, "a")), "a") == (False,) * 3


def test_state_can_leave_a_member_that_has_lost_its_label_or_its_pin_but_not_go_there():
    doc = labelled(Spec(require=("vault=yes",)), a={"vault": "yes"})
    assert allowed(after(doc, granting.label(doc, "a", {})), "a") == (False, True, False)
    doc = labelled(Spec(pin=("a",)))
    assert allowed(doc, "b") == (False, False, False)
    assert allowed(after(doc, operators.pin(doc, "db", ["b"])), "a") == (False, True, False)


def test_a_followers_own_pin_does_not_count_and_a_removed_programs_state_goes_nowhere():
    doc = labelled(Spec(colocate_with="web", pin=("a",)))
    doc = after(doc, Edit(doc).put(Program("web", "L", Spec())))
    assert allowed(doc, "b") == (True, True, False)
    assert why_not_move_to(after(doc, operators.remove(doc, "db")), ["db"], "b") == "db has been removed"


def test_names_that_become_one_with_their_prefix_are_refused_before_they_are_written():
    doc, login = with_users().doc, Login("user", "ana", TOKEN)
    for feeds in (("db", "ana.db"), ("ana.fit",)):
        with pytest.raises(BadInput, match="feeds"):
            users.as_given_by(doc, login, MeshFile({}, {"fit": Spec(("x",), feeds=feeds)}))


def test_a_user_who_is_invited_again_keeps_their_account():
    asked = Grant("eve", "user", TOKEN)
    assert granting.grant_for(document(), asked).account == "guest"
    assert granting.grant_for(document(replace(asked, account="eve")), asked).account == "eve"


def test_a_follower_goes_only_where_its_anchor_may():
    doc = labelled(Spec(colocate_with="vault"))
    doc = after(doc, Edit(doc).put(Program("vault", "L", replace(Spec(), pin=("a",)))))
    assert why_not_move_to(doc, ["db"], "b") and not why_not_move_to(doc, ["db"], "a")
