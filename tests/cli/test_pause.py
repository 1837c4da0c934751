"""Who paused, why, and for how long."""

import time

import pytest
from msgspec.structs import replace

from meshctl.base.accounts import operator_name
from meshctl.model.capabilities import OF_AGENT
from meshctl.model.codec import PLAIN
from meshctl.model.leading import Control, Leader, MeshTime
from meshctl.model.members import Release
from meshctl.sched.pause import keep_time
from tests.support.seeding import member, on_store, seed

UNKNOWN = {"by": None, "reason": None, "left_s": None}


def read(store):
    return on_store(store, lambda mesh: mesh.read())


def lead(store, now):
    edit = keep_time(read(store), now)
    assert on_store(store, lambda mesh: mesh.commit(edit))


def test_every_view_says_who_why_and_how_long(cli, store):
    assert cli.json("status")["pause"] is None
    cli.ok("sched", "pause", "--for", "2h", "--reason", "[b]new[/b]\nswitch")
    pause = {"by": operator_name(), "reason": "[b]new[/b]\nswitch", "left_s": 7200}
    assert cli.json("status")["pause"] == cli.json("sched", "status")["pause"] == pause
    for command in (["status"], ["sched", "status"], ["top"]):
        assert f"paused by {operator_name()}, 2h left: [b]new[/b]\\nswitch" in cli.ok(*command)
    cli.ok("sched", "resume")
    assert cli.json("status")["pause"] is None


def test_the_time_left_runs_only_under_a_leader(cli, store):
    cli.ok("sched", "pause", "--for", "1h")
    lead(store, now=100)
    seed(store, MeshTime(now=700, wall=time.time() - 1000))
    assert cli.json("status")["pause"]["left_s"] == 3000
    seed(store, Leader("a"))
    assert 1700 < cli.json("status")["pause"]["left_s"] <= 2000


def test_other_settings_and_a_plain_repeat_leave_the_pause_as_it_is(cli):
    cli.ok("sched", "pause", "--reason", "why")
    cli.ok("sched", "set", "hold=1m")
    cli.ok("sched", "autoreform", "on")
    cli.apply('policy.dwell = "5m"')
    assert "already" in cli.ok("sched", "pause")
    assert cli.json("status")["pause"] == {"by": operator_name(), "reason": "why", "left_s": None}


def test_a_pause_by_the_first_release_does_not_take_on_an_earlier_ones_reason(cli, store):
    cli.ok("sched", "pause", "--reason", "why")
    for paused, shown in ((False, None), (True, UNKNOWN)):
        seed(store, replace(read(store).control, paused=paused))
        assert cli.json("status")["pause"] == shown
    cli.ok("sched", "set", "hold=1m")
    assert cli.json("status")["pause"] == UNKNOWN


def test_only_a_timed_pause_shuts_the_first_release_out_and_only_while_it_lasts(cli, store):
    def is_plain():
        return read(store).entries[Control.key_of()].raw[1] == PLAIN

    seed(store, *member("old"))
    ran = cli("sched", "pause", "--for", "1m")
    assert ran.status == 1 and "old (0.1.0)" in ran.err and not cli.json("status")["paused"]
    cli.ok("sched", "pause", "--reason", "why")
    assert is_plain()
    seed(store, *member("old"), Release("old", "0.2.0", capabilities=OF_AGENT))
    cli.ok("sched", "pause", "--for", "1m")
    lead(store, now=0)
    assert not is_plain()
    lead(store, now=60)
    assert is_plain() and not cli.json("status")["paused"]


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("--for", "0s", "below the least"), ("--for", "soon", "not a duration"), ("--reason", "x" * 501, "limit of 500")],
)
def test_bad_terms_are_refused(cli, option, value, cause):
    ran = cli("sched", "pause", option, value)
    assert ran.status == 2 and f"{option}: " in ran.err and cause in ran.err
    assert not cli.json("status")["paused"]
