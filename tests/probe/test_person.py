import os
import subprocess
import time

import psutil
import pytest
import trio

from meshctl.probe import person
from meshctl.probe.person import OwnerProbe, Presence, login_terminals, seat_in_use, typed_lately
from tests.support.processes import alive, until


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        (["true"], True),
        (["false"], False),
        (["sh", "-c", "exit 3"], False),
        (["no-such-command"], None),
        (["sh", "-c", "no-such-command"], None),
        (["sh", "-c", "kill -9 $$"], None),
        (["sh", "-c", 'test -z "$MESHCTL_PASSWORD"'], True),
    ],
)
async def test_what_a_probe_says(command, answer, monkeypatch):
    monkeypatch.setenv("MESHCTL_PASSWORD", "secret")
    assert await OwnerProbe(command, within_s=60).ask() is answer


async def test_a_probe_runs_on_a_python_without_pidfd(monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    assert await OwnerProbe(["true"], within_s=60).ask()


async def test_a_probe_that_hangs_is_unknown_and_logged_once(caplog):
    probe = OwnerProbe(["sleep", "301"], within_s=0.05)
    assert [await probe.ask(), await probe.ask()] == [None, None]
    assert caplog.text.count("took longer than 0.05 s") == 1
    await until(lambda: not any(alive(each.pid) and each.name() == "sleep" for each in psutil.Process().children()))


async def test_a_probe_leaves_no_helper(tmp_path):
    assert await OwnerProbe(["sh", "-c", f"sleep 300 & echo $! > {tmp_path}/pid"], within_s=60).ask()
    await until(lambda: not alive(int((tmp_path / "pid").read_text())))


def test_input_at_a_login_terminal_is_a_person_and_output_is_not(tmp_path):
    keyboard, terminal = os.openpty()
    path, long_ago = os.ttyname(terminal), time.time() - 2 * person.TERMINAL_IDLE_S
    assert path not in login_terminals(tmp_path)  # it could be a guest's
    (tmp_path / "sessions").mkdir()
    (tmp_path / "sessions" / "7").write_text(f"UID=1000\nTTY={path.removeprefix('/dev/')}\n")
    os.mkfifo(tmp_path / "sessions" / "7.ref")
    assert path in login_terminals(tmp_path)
    os.utime(path, (long_ago, long_ago))
    os.write(terminal, b"output\n")
    assert not typed_lately([path, "/dev/no-such"])
    os.write(keyboard, b"input\n")
    os.read(terminal, 64)
    assert typed_lately([path])
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(("said", "answer"), [("IdleHint=no", True), ("IdleHint=yes", False), ("", None)])
async def test_the_seat_with_a_stand_in_for_loginctl(tmp_path, monkeypatch, said, answer):
    (tmp_path / "loginctl").write_text(f"#!/bin/sh\necho {said}\n")
    (tmp_path / "loginctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(person, "ANSWER_WITHIN_S", 60)
    assert await seat_in_use(tmp_path) is None
    (tmp_path / "seats").mkdir()
    (tmp_path / "seats" / "seat0").touch()
    assert await seat_in_use(tmp_path) is answer


@pytest.mark.parametrize(
    ("front", "answer"), [("ACTIVE=c1", False), ("ACTIVE=2", True), ("ACTIVE=3", False), ("", False)]
)
async def test_a_login_screen_is_nobody(tmp_path, monkeypatch, front, answer):
    """The greeter, and so the seat, is never idle; session 3 is."""
    files = {"seats/seat0": f"{front}\nSESSIONS=c1 2 3", "sessions/c1": "CLASS=greeter\nTTY=tty7"}
    files |= {"sessions/2": "CLASS=user-early", "sessions/3": "CLASS=user"}
    files["loginctl"] = '#!/bin/sh\n[ "$1 $2" = "show-session 3" ] && echo IdleHint=yes || echo IdleHint=no'
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(person, "ANSWER_WITHIN_S", 60)
    monkeypatch.setattr(psutil, "users", list)
    assert await seat_in_use(tmp_path) is answer
    assert login_terminals(tmp_path) == set()


@pytest.mark.parametrize(("kind", "seen"), [("user", True), ("background", False)])
def test_a_terminal_that_only_a_sessions_processes_know(tmp_path, monkeypatch, kind, seen):
    """As under sshd: the session's first process has a child, whose child is the shell."""
    keyboard, terminal = os.openpty()
    shell = "setsid --ctty sh -c 'echo up; read line'"
    command = ["sh", "-c", 'sh -c "$0; :"; :', shell]
    monkeypatch.setattr(psutil, "users", list)
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, start_new_session=True) as first:
        first.stdout.readline()
        (tmp_path / "sessions").mkdir()
        (tmp_path / "sessions" / "7").write_text(f"CLASS={kind}\nREMOTE=1\nLEADER={first.pid}\n")
        found = login_terminals(tmp_path)
        os.write(keyboard, b"\n")
    assert found == ({os.ttyname(terminal)} if seen else set())
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("owned", "terminals", "seat", "probe", "present"),
    [
        (False, True, True, (), None),
        (True, False, None, (), False),
        (True, None, None, (), None),
        (True, False, True, (), True),
        (True, False, False, (None,), None),
        (True, True, None, (None,), True),
        (False, True, True, (False,), False),
    ],
)
async def test_the_sensors_together(monkeypatch, autojump_clock, owned, terminals, seat, probe, present):
    def saying(answer):
        async def sensor(*_):
            return answer

        return sensor

    monkeypatch.setattr(person, "_terminals", saying(terminals))
    monkeypatch.setattr(person, "seat_in_use", saying(seat))
    monkeypatch.setattr(OwnerProbe, "ask", saying(*probe or [None]))
    presence = Presence(owned=owned, probe=["probe"] * len(probe))
    with trio.move_on_after(1):
        await presence.watch()
    assert presence.person is present
