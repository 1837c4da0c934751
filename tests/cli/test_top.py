"""`top`: its frames, and its process on a real terminal."""

import os
import pty
import select
import signal
import subprocess
import termios
import time
from contextlib import contextmanager

import pytest
from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console

from meshctl.cli.top.frame import frame
from meshctl.model.groups import Group, Proposal
from meshctl.model.leading import Candidate, CandidateList, Leader, MeshTime
from meshctl.model.members import Load, Standing, Use
from meshctl.model.moves import Move, Outcome
from meshctl.model.notes import Note
from tests.support.mesh import MESHCTL, wait_for
from tests.support.seeding import GIB, first_overview, member, placed, report, seed

HOSTILE = "[red]x[/] \x1b]0;t\x07 \x9b2J \u202e\r\n"
ENTER, LEAVE, SHOW_CURSOR = b"\x1b[?1049h", b"\x1b[?1049l", b"\x1b[?25h"


@pytest.fixture
def mesh(store):
    seed(
        store,
        *(Leader("a"), *member("a"), *member("b"), *member("長" * 40), Standing("b", True, HOSTILE)),
        *(*placed("web", "a", env={"TOKEN": "secret"}), report("a", "web")),
        Load("a", foreign_cpu=1.0, smooth_mem=4 * GIB, use={"web:0": Use(2.0, 2 * GIB)}),
        *(Move("m", ("web",), 0, "a", "b"), Outcome("m", "b", "working", done_bytes=GIB, total_bytes=4 * GIB)),
        MeshTime(wall=time.time() + 3600),  # so that its timers stand still
        CandidateList((Candidate("db", 0, "a", "b", 0.4, 6.5, 0, "hold"),), 1),
        Group("train", 1, ("a", "b"), proposal=Proposal(("a", "c"), "why")),
        notes=[Note("waiting", f"note {seq} {HOSTILE}", seq=seq) for seq in range(1, 80)],
    )


def test_a_pipe_gets_one_frame(cli, mesh, monkeypatch):
    monkeypatch.setenv("COLUMNS", "84")
    out = cli.ok("top")
    for part in (
        "a up ▒▒▒██████··· 75% ▒▒▒▒▒▒███··· 75%",
        "web running a 2.00 2 GiB",
        "web a b copying ███········· 25% of 4 GiB",
        "db a b +40% 7s - hold",
        "train proposed b -> c meshctl group reform train",
        "note 79 [red]x[/]",
    ):
        assert part in " ".join(out.split())
    assert out.replace("\n", "").isprintable()
    assert "secret" not in out


def test_json_is_one_object_with_the_other_commands_fields(cli, mesh):
    view = cli.json("top")
    assert (view["status"], view["sched"]) == (cli.json("status"), cli.json("sched", "status"))
    assert view["notes"][-1] == cli.json("notes", "--since", 78)
    assert view["member_use"]["a"] == view["instance_use"]["web:0"] == {"cpu": 2, "mem": 2 * GIB}


def test_a_frame_fits_any_window(store, mesh):
    view = first_overview(store)

    def drawn(view, width, height):
        console = Console(width=width, height=height, color_system=None)
        with console.capture() as captured:
            console.print(frame(view, console.options, height, live=True))
        return captured.get()

    for width, height in ((1, 1), (7, 3), (20, 60), (40, 10), (80, 24), (250, 70)):
        lines = drawn(view, width, height).splitlines()
        assert len(lines) <= height and max(map(cell_len, lines)) <= width
    assert all(part in drawn(view, 80, 24) for part in ("MEMBER", "PROGRAM", "MOVING", "CANDIDATE", "GROUP", "note 79"))
    assert drawn(replace(view, unreachable="no answer"), 80, 24).startswith("store unreachable since")


class Terminal:
    def __init__(self):
        self.master, self.slave = pty.openpty()
        termios.tcsetwinsize(self.slave, (24, 80))

    def until(self, wanted):
        shown, deadline = b"", time.monotonic() + 60
        while wanted not in shown:
            assert select.select([self.master], [], [], max(deadline - time.monotonic(), 0))[0], shown
            shown += os.read(self.master, 1 << 16)
        return shown


@contextmanager
def live_top():
    terminal = Terminal()
    before, env = termios.tcgetattr(terminal.slave), os.environ | {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1"}
    streams = {"stdin": terminal.slave, "stdout": terminal.slave, "stderr": subprocess.PIPE}
    with subprocess.Popen([*MESHCTL, "top"], env=env, **streams) as process:
        try:
            assert ENTER in terminal.until(b"note 79")
            assert termios.tcgetattr(terminal.slave) != before
            yield terminal, process
            assert LEAVE in terminal.until(SHOW_CURSOR)
            assert process.communicate(timeout=60)[1] == b""
            assert termios.tcgetattr(terminal.slave) == before
        finally:
            process.kill()
            os.close(terminal.master)
            os.close(terminal.slave)


def test_it_follows_the_mesh_and_the_window_until_q(store, mesh):
    with live_top() as (terminal, process):
        seed(store, *member("newcomer"))
        terminal.until(b"newcomer")
        termios.tcsetwinsize(terminal.slave, (40, 200))
        process.send_signal(signal.SIGWINCH)
        terminal.until(("長" * 40).encode())
        os.write(terminal.master, b"q")
    assert process.returncode == 0


def test_ctrl_z_and_ctrl_c_give_the_terminal_back(mesh):
    with live_top() as (terminal, process):
        process.send_signal(signal.SIGTSTP)
        terminal.until(LEAVE)
        wait_for(lambda: os.waitpid(process.pid, os.WUNTRACED | os.WNOHANG)[0])
        assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
        process.send_signal(signal.SIGCONT)
        terminal.until(ENTER)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
