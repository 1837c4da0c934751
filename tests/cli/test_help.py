"""The list of commands, their examples, and completion."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import click
import pytest

from meshctl.cli.examples import EXAMPLES
from meshctl.cli.main import meshctl
from tests.support.mesh import wait_for
from tests.support.seeding import member, placed, seed


def commands(group=meshctl, words=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if not isinstance(command, click.Group) or command.invoke_without_command:
            yield f"{words}{name}", command
        if isinstance(command, click.Group):
            yield from commands(command, f"{words}{name} ")


def test_the_help_lists_each_command_once_under_its_job(cli):
    sections = dict(re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", cli.ok("--help"), re.MULTILINE))
    del sections["Options"]
    jobs = {heading: re.findall(r"^  (\S+) +\S", rows, re.MULTILINE) for heading, rows in sections.items()}
    assert [name for names in jobs.values() for name in names] == meshctl.list_commands(None)
    assert next(iter(jobs.values()))[0] == "demo"
    assert {"run", "apply"} <= set(jobs["Run programs"]) and {"status", "logs"} <= set(jobs["Watch the mesh"])


def test_every_command_shows_examples_that_it_accepts(cli, monkeypatch):
    found, ran = dict(commands()), []
    assert found.keys() == EXAMPLES.keys()
    for words, command in found.items():
        monkeypatch.setattr(command, "callback", lambda words=words, **_: ran.append(words))
    for words, lines in EXAMPLES.items():
        shown = cli.ok(*words.split(), "--help")
        for line in lines:
            assert f"  meshctl {line}\n" in shown
            cli.ok(*shlex.split(re.sub(r" [<>] .*", "", line), comments=True))
            assert ran.pop() == words


@pytest.fixture
def offered(cli, capsys, monkeypatch):
    def complete(line):
        monkeypatch.setenv("_MESHCTL_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", f"meshctl {line}")
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ") + 1))
        with pytest.raises(SystemExit, match="0"):
            cli()
        out, err = capsys.readouterr()
        assert not err
        return out.split()

    return complete


def test_member_names_are_offered(offered, store, monkeypatch):
    monkeypatch.setattr("meshctl.cli.commands.completion._STORE_S", 60)
    seed(store, *member("attic"), *member("shed"), *placed("cache", "shed"))
    assert offered("status c") == ["plain,cache"]
    assert offered("move cache ") == ["plain,attic", "plain,shed"]
    assert offered("member forget a") == offered("owner busy --member a") == ["plain,attic"]


def test_paths_are_left_to_the_shell_and_a_bad_store_is_silent(offered, tmp_path):
    assert offered("apply ") == ["file,"]
    assert offered("stop ") == [] and not (tmp_path / "store.db").exists()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert offered(f"--store etcd://127.0.0.1:{silent.getsockname()[1]} drain ") == []


SHELLS = {
    "bash": 'eval "$(meshctl completion bash)"; COMP_WORDS=(meshctl sched explain c); COMP_CWORD=3; '
    '$(complete -p meshctl | sed "s/.*-F //; s/ .*//") meshctl; echo "${COMPREPLY[@]}"',
    "zsh": 'compdef() { f=$1 }; compadd() { print ${(P)@[-1]} }; eval "$(meshctl completion zsh)"; '
    "words=(meshctl sched explain c); CURRENT=4; $f",
    "fish": "meshctl completion fish | source; complete -C 'meshctl sched explain c'",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_program_names(cli, shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"COMPLETION NOT TESTED: there is no `{shell}` on PATH")
    cli.apply("\n".join(f'programs.{name}.command = ["true"]' for name in ("cache", "cold", "cut", "web")))
    cli.ok("rm", "cut")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    # On a loaded machine, completion may offer nothing sooner than keep the shell waiting.
    offered = wait_for(lambda: subprocess.check_output([shell, "-c", SHELLS[shell]], env=env, timeout=60).split())
    assert offered == [b"cache", b"cold"]
