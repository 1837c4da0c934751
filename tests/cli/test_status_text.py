"""What `status` and `notes` show a person."""

import subprocess
import sys
from typing import get_args

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from meshctl.model.groups import Group, Proposal
from meshctl.model.hardware import Gpu
from meshctl.model.leading import Leader
from meshctl.model.members import Standing
from meshctl.model.moves import Move, Outcome
from meshctl.model.notes import Kind, Note
from meshctl.model.programs import ProgramHistory, Reason, Result
from tests.support.seeding import GIB, member, placed, report, seed

LONG = "a-name-that-goes-on-" * 3


def on_a_terminal(monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    for name, value in {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)


def words(text):
    return " ".join(text.split())


def running(name, holder, **spec):
    return [*placed(name, holder, **spec), report(holder, name), ProgramHistory(name, f"{name} was placed")]


@pytest.mark.parametrize(
    ("state", "code", "reason", "said"),
    [
        ("done", 0, None, "exit code 0"),
        ("failed", 3, None, "exit code 3"),
        ("failed", 3, "exited with status 3", "exit code 3"),
        ("failed", -9, "killed by SIGKILL", "exit code -9: killed by SIGKILL"),
    ],
)
def test_a_finished_job_shows_its_exit_code(cli, store, state, code, reason, said):
    program, instance = placed("fit", "a", kind="job")
    ended = replace(instance, result=Result(state, 1, code), active=False)
    seed(store, *member("a"), program, ended, report("a", "fit", state, reason=reason), ProgramHistory("fit", "ended"))
    assert words(cli.ok("status")).endswith(f"fit {state} a 0 {said}")


def test_long_names_and_reasons_fit_80_columns_whole(cli, store, monkeypatch):
    on_a_terminal(monkeypatch)
    seed(store, *member(LONG, watts=450.0, gpus=(Gpu("GPU-" + "f" * 36, GIB, "NVIDIA RTX 6000 Ada Generation"),)))
    seed(store, *member("b"), Standing("b", True, "a reason " * 30), *running(LONG + "p", LONG), *running("大", "b"))
    seed(
        store,
        ProgramHistory("大", reason=Reason("waiting", "", "仕事 waits " * 30)),
        Move("m", (LONG + "p",), 0, LONG, "b"),
    )
    for options in ((), ("--all",)):
        out = cli.ok("status", *options).partition("\n")[2]
        assert max(map(cell_len, out.splitlines())) <= 80
        assert (out.count("reason"), out.count("waits"), out.count(LONG + "p")) == (30, 30, 2)
        assert "\nb        busy" in out  # the long name has not widened its column
        assert ("GPU-" + "f" * 36 in out) == bool(options)


def test_a_row_is_one_line_off_a_terminal(cli, store):
    seed(store, *member("a"), *placed(LONG, "a"), ProgramHistory(LONG, reason=Reason("waiting", "", "why " * 50)))
    assert words(cli.ok("status").splitlines()[-1]) == words(f"{LONG} starting a 0 " + "why " * 50)


def test_a_move_and_a_proposal_show_on_their_rows(cli, store):
    program, rank = placed("train", "a", lockstep=True, group_size=2, replicas=2)
    group = Group("train", 1, ("a", "b"), proposal=Proposal(("a", "c"), "why"))
    seed(store, *member("a"), *member("b"), *member("c"), program, rank, replace(rank, index=1, holder="b"), group)
    seed(store, *running("web", "c"), Move("m", ("web",), 0, "c", "a"), ProgramHistory("train", "placed"))
    seed(store, Outcome("m", "a", "working", done_bytes=2, total_bytes=5))
    out = words(cli.ok("status"))
    for part in ("train:1 starting b 0 proposed for c", "web running c 0 moving to a", "web c a copying 40%"):
        assert part in out


@pytest.fixture
def large(store):
    seed(store, *(each for n in range(45) for each in member(f"m{n:02}", up=n != 44)))
    for some in (range(25), range(25, 45)):
        seed(store, *(each for n in some for each in running(f"p{n:02}", f"m{n:02}", env={"TOKEN": "secret"})))
    seed(store, Leader("m00"), *(placed(f"new{n:02}", "")[0] for n in range(12)))


def test_a_large_mesh_is_counted_and_the_gravest_come_first(cli, large):
    out = cli.ok("status")
    assert "45 members: 44 up, 1 down" in out
    assert "57 instances: 44 running, 12 pending, 1 lost" in out
    assert "RESTARTS p44 lost m44" in words(out)
    assert "and 3 more" in out
    assert "p01" not in out and "m01" not in out
    everything = cli.ok("status", "--all")
    assert all(f"\n{name}{n:02} " in everything for name in "mp" for n in range(45))
    assert "secret" not in everything + cli.ok("status", "--json") + cli.ok("status", "p01")

    assert "p01 was placed" in cli.ok("status", "p01", "p02:0")
    narrow = cli.json("status", "p01", "p02:0")
    assert (list(narrow["programs"]), list(narrow["members"])) == (["p01", "p02"], ["m01", "m02"])
    assert narrow.keys() == cli.json("status").keys()
    for name, error in (("p011", "did you mean"), ("p01:1", "has no replica 1"), ("a/b", "contains '/'")):
        ran = cli("status", name)
        assert (ran.status, ran.out, error in ran.err) == (2, "", True)


def test_notes_line_up_and_those_of_groups_have_colour(cli, store, monkeypatch):
    on_a_terminal(monkeypatch)
    seed(store, notes=[Note(kind, "TEXT", seq=seq) for seq, kind in enumerate(get_args(Kind), 1)])
    assert len({line.index("TEXT") for line in cli.ok("notes").splitlines()}) == 1
    monkeypatch.delenv("NO_COLOR")
    assert [line[:2] for line in cli.ok("notes").splitlines() if "group_" in line] == ["\x1b["] * 3


def test_these_commands_are_listed_without_rich():
    code = "import sys, meshctl.cli.top.command; from meshctl.cli.commands import status, sched; "
    code += "sys.exit('rich' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
