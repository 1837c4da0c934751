"""What a member does with its own key, and what the others make of it."""

import signal

import pytest
import trio
from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.moves import Move, Ticket
from meshctl.model.programs import Instance, Reservation
from meshctl.peer.calls import Fetch, GetBundle, GetState, ListLog, LogListing
from meshctl.peer.channel import PeerError, dial
from meshctl.peer.identity import digest, load_identity
from meshctl.sched.commands import operators
from tests.support.ledger import Ledger
from tests.support.mesh import wait_for


def _refused(member, call, why):
    async def called():
        async with dial(member.address, member.fingerprint) as channel:
            await channel.send(call)
            await channel.receive(LogListing)

    with pytest.raises(PeerError, match=why):
        trio.run(called)


def _put(doc, *records):
    return Edit(doc).put(*records)


def test_state_goes_only_where_an_admins_labels_allow(lab, tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    lab.init("hub", "--label=vault=yes")
    lab.add_member("safe", "--label=vault=yes")
    lab.add_member("desk")
    lab.apply(policy={"lease": "2m"})  # desk stays up while the test speaks for it
    lab.start("hub", "safe")
    lab.start("desk", options=["--label=vault=yes"])
    assert "vault" not in lab.doc().members["desk"].labels
    lab.apply(on="hub", db=ledger.spec() | {"require": ["vault=yes"], "standbys": 1, "env": {"A": "1"}})
    lab.running("db")
    assert lab.until(lambda doc: doc.standbys_of("db:0")).instances["db:0"].standbys == ("safe",)

    desk = lab.as_("desk")
    lab.signal("desk", signal.SIGSTOP)
    desk.edit(lambda doc: _put(doc, replace(doc.members["desk"], labels={"vault": "yes"})))
    desk.edit(_put, Move("theft", ("db",), 0, "hub", "desk", forced=True))
    secret = load_identity(lab.data_dir("desk")).secret
    _refused(lab.doc().members["hub"], Fetch(secret, "theft"), "rules out desk, by the labels that an admin gave it")
    lab.signal("desk", signal.SIGCONT)
    wait_for(lambda: lab.notes("move_failed"))

    lab.cli("member", "label", "hub")
    lab.running("db", on="safe")
    ledger.assert_counts_by_one()


def test_a_member_cannot_have_a_program_run_where_its_pin_rules_it_out(lab, tmp_path):
    lab.init("hub")
    lab.add_member("desk")
    lab.apply()
    lab.start("hub")
    lab.cli("run", "wipe", "--pin=desk", "--", "touch", tmp_path / "ran")
    program = lab.doc().programs["wipe"]
    placed = Instance("wipe", 0, program.lineage, "hub", 1, reservation=Reservation(), generation=1)
    lab.as_("desk").edit(_put, placed)
    wait_for(lambda: "has never allowed hub" in lab.logs())
    assert not (tmp_path / "ran").exists()


def test_a_member_answers_no_caller_beyond_their_role_and_none_that_is_revoked(lab):
    lab.init("hub")
    lab.add_member("desk")
    ana = lab.add_person("ana")
    lab.apply()
    lab.start("desk")
    lab.start("hub")
    lab.apply(on="hub", db={"command": ["sleep", "600"]})
    pid, hub, secret = lab.pid("db"), lab.doc().members["hub"], load_identity(lab.data_dir("desk")).secret

    ana.edit(_put, Ticket(digest(b"ana's"), "ana"))
    for call in (ListLog(b"ana's", "db:0", None), GetState(b"ana's", "db:0")):
        _refused(hub, call, "needs the admin role, and ana has the user role")
    _refused(hub, ListLog(secret, "db:0", None), "only clients that have a ticket")

    lab.cli("revoke", "desk")
    lab.until(lambda doc: doc.leader and doc.leader.name == "hub" and not doc.is_up("desk"))
    _refused(hub, GetBundle(secret, f"sha256:{'0' * 64}"), "only to the members")
    lab.edit(_put, Move("late", ("db",), 0, "hub", "desk"))
    _refused(hub, Fetch(secret, "late"), "only to the target")
    wait_for(lambda: "has been revoked" in lab.logs())
    assert lab.pid("db") == pid and not lab.doc().is_up("desk")


def test_a_leader_times_a_pause_and_an_owners_claim_without_the_right_to_write_them(lab):
    lab.init("hub")
    lab.add_member("desk")
    lab.apply()
    lab.start("hub")
    lab.start("desk")
    lab.cli("sched", "pause", "--for=1h", "--reason=dust")
    lab.until(lambda doc: doc.control.pause_until)
    lab.cli("sched", "set", "hold=1s")
    assert lab.status()["pause"]["reason"] == "dust" and lab.status()["pause"]["left_s"] < 3600
    lab.cli("sched", "pause", "--for=0.2s")
    lab.edit(operators.owner_busy, "desk", "claim", 0.2)
    wait_for(lambda: lab.notes("resumed"))
    lab.until(lambda doc: not doc.marks_of("desk").claim)
    assert not lab.status()["paused"] and "not paused" in lab.cli("sched", "resume")
    assert "cannot write" not in lab.logs()
