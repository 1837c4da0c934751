"""What an `env_file` may hold, whose rights read it, and where its values never go."""

import os
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from meshctl.runtime.keeper import env_file
from meshctl.runtime.keeper.wire import Refused
from tests.support.processes import until

SECRET = "hunter2-secret"


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("", {}),
        ("\ufeff# note\r\n\r\n; note\r\nA=1\r\nB=2", {"A": "1", "B": "2"}),
        ("A=1\rB=2\r", {"A": "1", "B": "2"}),
        ("  export A = two words \t\nexport=1", {"A": "two words", "export": "1"}),
        ("A=\nB= # note\nC=1 # note\nD=#1\nE=a#b", {"A": "", "B": "", "C": "1", "D": "#1", "E": "a#b"}),
        (r"A=p$x${HOME}'=\d", {"A": r"p$x${HOME}'=\d"}),
        ("A=' \\n \" # $x' # note\nB=''", {"A": ' \\n " # $x', "B": ""}),
        (r'A="a \" \\ \$ # é"', {"A": 'a " \\ $ # é'}),
        ('KEY="one\r\nB=two"\nC=3', {"KEY": "one\nB=two", "C": "3"}),
        ("A=1\nA=2", {"A": "2"}),
    ],
)
def test_what_is_written_and_what_it_means(text, variables):
    assert env_file.parse(text.encode()) == variables


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (f"A=1\n\n{SECRET}".encode(), "line 3: expected NAME=VALUE"),
        (f"A: {SECRET}".encode(), "line 1: expected NAME=VALUE"),
        (f'A="{SECRET}\nB="2"'.encode(), "line 1: a quote is not closed"),
        (f"A='{SECRET}'x".encode(), "line 1: a quote is not closed, or more follows it"),
        (f"A=\u201c{SECRET}\u201d".encode(), "line 1: the value begins with a curly quote"),
        (f'A="{SECRET}\\n"'.encode(), "line 1: in double quotes a backslash"),
        (f"A={SECRET}\\\nB=2".encode(), "line 1: a backslash does not continue a line"),
        (f"A={SECRET}".encode("utf-16"), "it is not UTF-8 text"),
        (f"A={SECRET}".encode("utf-16-le"), "it is not UTF-8 text"),
        (f"A=é{SECRET}".encode("cp1252"), "it is not UTF-8 text"),
        (b"#" * (env_file.MAX_BYTES + 1), "it is over the limit of 128 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named_and_not_quoted(tmp_path, data, cause):
    (path := tmp_path / "env").write_bytes(data)
    with pytest.raises(Refused) as refusal:
        env_file.read(str(path))
    assert str(refusal.value).startswith(f"cannot read env_file '{path}': {cause}") and SECRET not in str(refusal.value)


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "env")
    with pytest.raises(Refused, match="not a regular file"):
        env_file.read(str(tmp_path / "env"))


async def test_it_is_read_at_each_start_under_env_and_the_keeper_stores_none_of_it(rig):
    path = rig.cwd / "env"
    await rig.start('echo "$A $B" >> seen; exit 1', env_file=str(path), env={"B": "from-env"})
    await until(lambda: rig.process.reason == f"cannot read env_file '{path}': No such file or directory")
    for value in ("first", SECRET):
        path.write_text(f"A={value}\nB=from-file")
        await until(lambda value=value: f"{value} from-env" in rig.read("seen"))
    records = list((rig.data_dir / "keeper").glob("*.json"))
    assert records and not any(SECRET in record.read_text() for record in records)


async def test_a_hook_gets_it_and_its_values_are_hidden_in_the_output_that_is_passed_on(rig):
    (path := rig.cwd / "env").write_text(f"A={SECRET}\nPART=hunter2\nSHORT=1\nKEY='line one\nline two'")
    launch, command = rig.launch("true", env_file=str(path)), ("sh", "-c", 'echo "$A" $SHORT $KEY')
    assert await rig.keeper.run_hook(launch, command, 30) == (0, "(hidden) 1 (hidden) (hidden)\n")


async def test_the_check_before_a_move_reads_it_and_heeds_its_path(rig):
    path, state = rig.cwd / "env", "/not/yet/here"
    launch = rig.launch(["tool"], env_file=str(path), cwd=state, env={"MESH_STATE_DIR": state})
    assert "No such file" in await rig.keeper.why_cannot_run(launch, ())
    path.write_text(f"PATH={rig.cwd}")
    assert "'tool' is not on the PATH" in await rig.keeper.why_cannot_run(launch, ())
    (rig.cwd / "tool").touch(0o755)
    assert await rig.keeper.why_cannot_run(launch, ()) is None
    assert await rig.keeper.why_cannot_run(replace(launch, command=("sh",), env_file=f"{state}/env"), ()) is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a program as another user")
async def test_it_is_read_with_the_rights_of_the_programs_user(rig):
    with tempfile.NamedTemporaryFile() as file:
        (path := Path(file.name)).write_text(f"A={SECRET}")
        path.chmod(0o640)  # root's, and root's group's
        launch = rig.launch('echo "$A $(id -un)"; exec sleep 300', env_file=file.name, user="nobody", cwd="/")
        refusal = f"cannot read env_file '{path}' as user 'nobody': Permission denied"
        assert await rig.keeper.why_cannot_run(launch, ()) == refusal
        await rig.keeper.start(launch)
        await until(lambda: rig.process.reason == refusal)
        path.chmod(0o644)
        await rig.says(f"{SECRET} nobody")
