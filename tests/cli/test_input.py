"""Options, and what is said of bad input."""

import re
from pathlib import Path

import click
import pytest
from msgspec.structs import replace

from meshctl.cli.main import meshctl
from meshctl.cli.options import store_options, store_settings
from meshctl.model.errors import StoreUnreachable
from tests.support.disks import tmpfs
from tests.support.seeding import member, on_store, placed, seed


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("stauts", "did you mean 'status'"),
        ("status --store redis://x", "is not a store"),
        ("status --store=", "is not a store"),
        ("status --mesh a/b", "mesh name"),
        ("status --password-file /nowhere", "--password-file: cannot read"),
        ("apply /nowhere.toml", "/nowhere.toml: cannot be read"),
        ("apply /", "Is a directory"),
        ("apply /dev/zero", "larger than the limit"),
        ("stop wbe", "did you mean 'web'"),
        ("stop web:0", "without an index"),
        ("rm ../web", "program name"),
        ("move web", "Missing argument"),
        ("move web:x a", "replica's number"),
        ("move web:3 a", "no replica 3"),
        ("move web z --wait", "no member 'z'"),
        ("pin web a z", "no member 'z'"),
        ("cordon \x1b[2J\udcff", "no member"),
        ("wait web --timeout soon", "--timeout: 'soon' is not a duration"),
        ("wait web --for done", "is a service"),
        ("notes --since -1", "--since"),
        ("owner busy --member a --for 0s", "--for"),
        ("sched set hodl=1s", "did you mean 'hold'"),
        ("sched set hold", "KEY=VALUE"),
        ("sched set hold=1s hold=2s", "hold"),
        ("sched set min_gain=nan", "min_gain"),
        ("sched set fence=1m", "could run twice"),
        ("sched explain web:4", "no replica 4"),
        ("recover web --from a --empty", "contradict"),
        ("agent --name a/b", "member name"),
        ("agent --label zone", "--label"),
        ("agent --label a:b=c", "expected KEY=VALUE"),
        ("agent --label a=1 --label a=2", "given twice"),
        ("agent --mem 512", "--mem: '512' has no unit"),
        ("agent --mem 0", "--mem"),
        ("agent --watts nan", "--watts"),
        ("agent --cpus x", "--cpus"),
        ("agent --listen 80", "--listen"),
        ("agent --data-dir=", "--data-dir"),
        ("agent --owner-probe=\t", "--owner-probe: names nothing to run"),
        ("agent --owner-probe='x", "--owner-probe: cannot be split into arguments: no closing quotation"),
        ("agent --owner-probe=who|wc", "--owner-probe: no shell runs this"),
        ("agent --on-owner stay", "--on-owner: expected one of 'move', 'freeze', 'evict'"),
        ("agent --allow-user no-such-user", "--allow-user: there is no user"),
        ("agent stop --data-dir /nowhere", "not a member's data directory"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, store, line, cause):
    seed(store, *member("a"), *placed("web", "a"))
    before = on_store(store, lambda mesh: mesh.read()).entries
    ran = cli(*line.split(" "))
    assert (ran.status, ran.out) == (2, "")
    assert cause in ran.err
    assert ran.err.removesuffix("\n").isprintable()
    assert on_store(store, lambda mesh: mesh.read()).entries == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('programs.a = {command = ["x"], mem = 5}', "programs.a.mem"),
        (
            'programs.a = {command = ["x"], colocate_with = "b"}\nprograms.b = {command = ["x"], colocate_with = "a"}',
            "cycle",
        ),
    ],
)
def test_a_bad_file_is_refused_before_the_store_is_touched(cli, tmp_path, text, cause):
    ran = cli("apply", cli.file(text))
    assert ran.status == 2
    assert cause in ran.err
    assert "mesh.toml" in ran.err
    assert not (tmp_path / "store.db").exists()


def test_the_last_store_option_wins_and_any_beats_the_environment(cli, monkeypatch):
    assert cli.json("status")["mesh"] == "default"
    monkeypatch.setenv("MESHCTL_MESH", "env")
    assert cli.json("status")["mesh"] == "env"
    assert cli.json("--mesh", "before", "status")["mesh"] == "before"
    assert cli.json("--mesh", "before", "status", "--mesh", "after")["mesh"] == "after"
    cli.ok("sched", "--mesh", "between", "pause")
    assert cli.json("status", "--mesh", "between")["paused"]


def test_credentials_come_from_variables_and_files(store, monkeypatch, tmp_path):
    command = click.command()(store_options()(lambda: store_settings()))
    for name, value in {"STORE": "etcd://127.0.0.1:1", "USER": "me", "PASSWORD": "one", "INSECURE": "1"}.items():
        monkeypatch.setenv(f"MESHCTL_{name}", value)
    settings = command.main([], standalone_mode=False)
    assert (settings.user, settings.password, settings.insecure) == ("me", "one", True)
    (tmp_path / "password").write_bytes(b"two words\r\n")
    assert command.main(["--password-file", str(tmp_path / "password")], standalone_mode=False).password == "two words"


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (ExceptionGroup("", [OSError(), ExceptionGroup("", [StoreUnreachable("down")])]), 3, "meshctl: down\n"),
        (BaseExceptionGroup("", [KeyboardInterrupt()]), 130, ""),
        (KeyError("x"), 1, "meshctl: internal error: KeyError: 'x' (MESHCTL_DEBUG=1 shows where)\n"),
    ],
)
def test_no_failure_is_a_traceback(cli, monkeypatch, error, status, said):
    def fail(_):
        raise error

    monkeypatch.setattr("meshctl.client.Client.status", fail)
    assert cli("status") == (status, "", said)


def command_lines(group=meshctl, words=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield (*words, name), command
        if isinstance(command, click.Group):
            yield from command_lines(command, (*words, name))


def test_the_manual_has_every_command_and_option(cli):
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    for words, command in command_lines():
        assert f"Usage: meshctl {' '.join(words)}" in cli.ok(*words, "--help")
        assert f"`{' '.join(words)}" in manual
        for option in command.params:
            assert isinstance(option, click.Argument) or any(name in manual for name in option.opts), option
    assert re.fullmatch(r"meshctl \d+\.\d+\S*\n", cli.ok("--version"))


def test_state_get_refuses_a_mount_point_before_it_copies(cli, tmp_path):
    with tmpfs(tmp_path / "disk", 1) as disk:
        ran = cli("state", "get", "p", disk)
    assert ran.status == 2 and "is a mount point" in ran.err


def test_wait_blames_nothing_else_for_a_stopped_program(cli, store):
    program, instance = placed("p", "a")
    seed(store, *member("a"), replace(program, stopped=True), replace(instance, active=False))
    assert cli("wait", "p", "--timeout", "0s").err.endswith("it is stopped\n")
