"""The commands against a real store that holds what agents would have written."""

import io
import json
import socket

import pytest

from meshctl.cli.render.progress import MoveDisplay
from meshctl.client.values import MoveProgress, MoveStatus
from meshctl.model.copies import CURRENT, Copy
from meshctl.model.leading import Candidate, CandidateList, Leader
from meshctl.model.members import Alive, Load, Report
from meshctl.model.moves import Move
from meshctl.model.notes import Note
from meshctl.model.programs import ProgramHistory, Reason
from meshctl.sched.members.owner_busy import why_busy
from tests.support.seeding import GIB, member, on_store, placed, report, seed

WEB = '[programs.web]\ncommand = ["serve"]\n'


@pytest.fixture
def read(store):
    seed(store, Leader("a"), *member("a"), *member("b"), report("a", "web"))
    seed(store, *placed("web", "a", cpu=0.5, mem=GIB, ports={"main": 6400}))
    return lambda: on_store(store, lambda mesh: mesh.read())


def test_status_json(cli, store, read):
    seed(store, Move("m1", ("web",), 0, "a", "b", why="why"), Load("a", foreign_cpu=1.5))
    status = cli.json("status")
    assert (status["store"], status["leader"], status["paused"]) == (store, "a", False)
    a = status["members"]["a"]
    assert (a["up"], a["cordoned"], a["busy"]) == (True, False, None)
    assert a["capacity"] == {"cpu": 4, "mem": 8 * GIB, "watts": None}
    assert a["unused"] == {"cpu": 3.5, "mem": 7 * GIB, "watts": None}
    assert (a["sensors"]["foreign_cpu"], a["sensors"]["psi_cpu"]) == (1.5, None)
    assert status["totals"]["unused"]["cpu"] == 7
    instance = {"index": 0, "member": "a", "state": "running", "pid": 412, "epoch": 1, "ports": {"main": 6400}}
    instance |= {"state_dir": "/nowhere/a/instances/web/0/current/state", "restarts": 0, "moves": 0, "exit_code": None}
    assert status["programs"]["web"]["instances"][0].items() >= (instance | {"reason": None}).items()
    move = {"id": "m1", "programs": ["web"], "from": "a", "to": "b", "phase": "copying", "forced": False, "why": "why"}
    assert status["moves"][0].items() >= move.items()


@pytest.mark.parametrize("terminal", [False, True])
def test_others_text_cannot_drive_the_terminal(cli, store, read, monkeypatch, terminal):
    text = "[red]x[/] \x1b]0;t\x07 \x9b2J \u202e\r"
    seed(store, ProgramHistory("web", reason=Reason("waiting", "", text)), notes=[Note("waiting", text, seq=1)])
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    monkeypatch.setenv("NO_COLOR", "1")
    for command in (["status"], ["status", "--json"], ["notes"], ["notes", "--json"], ["sched", "explain", "web"]):
        out = cli.ok(*command)
        assert "[red]x[/]" in out
        assert out.replace("\n", "").isprintable()


def test_status_wraps_on_a_terminal_and_has_colour_only_there(cli, store, read, monkeypatch):
    seed(store, ProgramHistory("web", reason=Reason("waiting", "", "a long reason " * 20)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b" not in cli.ok("status")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert "\x1b[32mrunning" in cli.ok("status")
    monkeypatch.setenv("NO_COLOR", "1")
    table = cli.ok("status").partition("\n")[2]
    assert max(map(len, table.splitlines())) <= 80
    assert table.count("reason") == 20


def test_apply_says_what_changes_and_never_shows_env(cli):
    assert cli.apply(WEB + 'env = {TOKEN = "old-secret"}') == "web: created\n"
    changed = 'policy.hold = "30s"\n' + WEB + 'env = {TOKEN = "new-secret"}\nmem = "1GiB"'
    diff = cli.apply(changed, "--dry-run")
    for line in ("- hold = 10s", "+ hold = 30s", "web: would be updated, with a restart", "+ mem = 1 GiB"):
        assert line in diff
    assert "env.TOKEN" in diff
    assert "secret" not in diff + cli.apply(changed, "--dry-run", "--json")
    assert cli.apply(changed) == diff.replace("would be ", "")
    assert cli.apply(changed) == "nothing to change\n"


def test_apply_reads_standard_input_warns_and_can_leave_stopped(cli, read, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((WEB + 'cwd = "/tmp"').encode("utf-16"))))
    ran = cli("apply", "-", "--stopped")
    assert ran.status == 0
    assert "warning: standard input: programs.web.cwd" in ran.err
    assert read().programs["web"].stopped


@pytest.mark.parametrize("relation", ['colocate_with = "{}"', 'apart_from = ["{}"]', 'feeds = ["{}"]'])
def test_apply_warns_of_a_name_that_no_program_has(cli, relation):
    def warnings(other, beside=""):
        file = f'{beside}\n[programs.p]\ncommand = ["x"]\n{relation.format(other)}'
        return [each.split(": ", 1)[1] for each in json.loads(cli.apply(file, "--json"))["warnings"]]

    key = relation.split()[0]
    assert warnings("wbe", WEB) == [f"programs.p.{key}: no program is named 'wbe', so that has no effect yet"]
    assert warnings("web") == []
    assert cli("rm", "web").status == 0
    assert len(warnings("web")) == 1


@pytest.mark.parametrize(
    ("do", "undo", "holds"),
    [
        ("stop web", "start web", lambda doc: doc.programs["web"].stopped),
        ("sched pause", "sched resume", lambda doc: doc.control.paused),
        ("sched set compact=off hold=1m", "sched set compact=1h", lambda doc: doc.policy.compact is None),
        ("pin web b", "unpin web", lambda doc: doc.programs["web"].spec.pin == ("b",)),
        ("move web:0 b", "move web a", lambda doc: doc.requests),
        ("cordon a", "uncordon a", lambda doc: doc.marks_of("a").cordoned),
        ("drain a", "uncordon a", lambda doc: doc.marks_of("a").draining),
        ("owner busy --member a --for 2h", "owner auto --member a", lambda doc: why_busy(doc, "a")),
    ],
)
def test_a_command_and_its_undoing_are_safe_to_repeat(cli, read, do, undo, holds):
    for command, expected in ((do, True), (do, True), (undo, False), (undo, False)):
        cli.ok(*command.split())
        assert bool(holds(read())) == expected


def test_apply_revives_what_was_removed(cli, read):
    cli.ok("rm", "web")
    assert cli("start", "web").status == 2
    cli.apply(WEB)
    assert (read().programs["web"].removed, read().programs["web"].lineage) == (False, "line")


def test_owner_finds_the_member_on_this_machine(cli, store, read, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "desk.example")
    assert "no member seems to be on this machine" in cli("owner", "busy").err
    seed(store, *member("c", data_dir=str(tmp_path)))
    assert cli.ok("owner", "busy").startswith("c is its owner's")
    seed(store, *member("d", data_dir=str(tmp_path)))
    assert "c, d may each be on this machine; name one with --member" in cli("owner", "busy").err
    seed(store, *member("desk", data_dir=str(tmp_path)))
    assert cli.ok("owner", "busy").startswith("desk is its owner's")


def test_notes_are_filtered_and_a_gap_is_told(cli, store):
    notes = [Note("placed", "one", "web", "a", seq=7, time=86400.5), Note("busy", "two", None, "b", seq=8)]
    seed(store, notes=notes)
    first, second = map(json.loads, cli.ok("notes", "--json").splitlines())
    expected = {"seq": 7, "time": "1970-01-02T00:00:00.500Z", "kind": "placed", "program": "web", "member": "a"}
    assert first.items() >= (expected | {"text": "one"}).items()
    assert second["program"] is None
    for options, seq in (("--program web", 7), ("--member b", 8), ("--since 7", 8)):
        ran = cli("notes", "--json", *options.split())
        assert (json.loads(ran.out)["seq"], ran.err) == (seq, "")
    assert cli("notes", "--since", 2).err == "meshctl: notes 3 to 6 are no longer kept\n"


def test_sched_status_has_the_whole_policy_and_the_candidates(cli, store):
    seed(store, CandidateList((Candidate("web", 0, "a", "b", 0.4, 7, 0, "hold"),), 3))
    status = cli.json("sched", "status")
    assert (status["policy"]["hold"], status["budget"]["moves_per_min"]) == (10, 3)
    assert status["candidates"][0]["hold_left_s"] == 7
    words = " ".join(cli.ok("sched", "status").split())
    for part in ("web:0 a b +40% 7s - hold 7s relief", "and 2 more", "dwell 1m", "copy_rate off"):
        assert part in words


def test_explain_and_plan_give_reasons_and_change_nothing(cli, store, read):
    seed(store, *member("c"), Load("a", foreign_cpu=3.5, smooth_cpu=3.5), Load("b"), Load("c"))
    cli.ok("cordon", "c")
    cli.ok("sched", "pause")
    before = read().entries
    b, a, c = cli.json("sched", "explain", "web")["members"]
    assert (b["member"], a["current"], c["score"]) == ("b", True, None)
    assert b["gain"] == pytest.approx(b["score"] / a["score"] - 1)
    assert "cordoned" in cli.ok("sched", "explain", "web:0")
    assert [(m["programs"], m["from"], m["to"]) for m in cli.json("sched", "plan")["moves"]] == [(["web"], "a", "b")]
    assert "better than on a" in cli.ok("sched", "plan")
    assert read().entries == before


def test_explain_and_plan_with_no_members(cli):
    cli.apply(WEB)
    assert cli.json("sched", "explain", "web")["members"] == []
    assert cli.ok("sched", "plan") == "nothing would move\n"


@pytest.mark.parametrize("command", ["recover web", "recover web --from b", "member forget a"])
def test_a_loss_is_stated_and_needs_a_yes(cli, store, read, command):
    assert ("b has no copy" if "--from" in command else "a is up") in cli(*command.split(), "--yes").err
    seed(store, Report("b", copies=(Copy("web:0", CURRENT, "line", 1, sealed_for="m1"),)), drop=[Alive.key_of("a")])
    before = read().entries
    ran = cli(*command.split())
    assert (ran.status, read().entries) == (1, before)
    assert "starts on the copy from epoch 1 on b" in ran.out
    cli.ok(*command.split(), "--yes")
    assert (read().instances["web:0"].holder, read().instances["web:0"].epoch) == ("b", 2)
    assert ("a" in read().members) == command.startswith("recover")


def test_a_start_on_empty_state_needs_a_yes(cli, store, read):
    seed(store, drop=[Alive.key_of("a")])
    before = read().entries
    ran = cli("recover", "web")
    assert (ran.status, read().entries) == (1, before)
    assert "starts on empty state" in cli.ok("recover", "web", "--empty", "--yes")
    assert read().instances["web:0"].holder is None


@pytest.mark.parametrize("terminal", [False, True])
def test_the_meter_is_live_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    display = MoveDisplay(iter([0, 2]).__next__)
    for done in (GIB, 3 * GIB):
        move = MoveStatus("m", ("web",), 0, "a", "b", "copying", True, "", done, 6 * GIB)
        display.show(MoveProgress(None, move, None))
    out, err = capsys.readouterr()
    assert out.count("copying state from a to b\n") == err.count("no leader") == 1
    assert ("3 GiB of 6 GiB, 1 GiB/s, 3s left" in out) == ("\x1b" in out) == terminal
