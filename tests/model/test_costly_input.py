"""Input that would take much time or memory to read is refused before that work, by a stated limit."""

import json
import shlex
import tomllib

import pytest

from meshctl.model.document import Document
from meshctl.model.errors import BadInput
from meshctl.model.meshfile import parse_mesh_file, parse_program
from meshctl.model.reader import read_table
from meshctl.sched.commands import applying

DOTS = ".".join(["a"] * 12_000)


def never(*_):
    raise AssertionError("the costly work was begun")


@pytest.mark.parametrize(
    "line",
    [
        f"{DOTS} = 1",
        f"[{DOTS}]",
        f"[[ {DOTS.replace('.', ' . ')} ]]",
        f"x = {{ {DOTS.replace('a', json.dumps('#'))} = 1 }}",
        f"""x = {{ s = \"\"\"'\"\"\"\", t = '\\', {DOTS.replace("a", "''")} = 1 }}""",
    ],
    ids=["key", "table", "spaced", "quoted", "after strings"],
)
def test_a_deep_key(monkeypatch, line):
    monkeypatch.setattr(tomllib, "loads", never)
    with pytest.raises(BadInput, match=r"^m.toml: line 2 has a key of more than 16 parts"):
        read_table(f"# it's\n{line}\n".encode(), "m.toml")


@pytest.mark.parametrize(
    "text",
    [
        f"# {DOTS}",
        f'x = "\\"{DOTS}"',
        f"x = '{DOTS}'",
        f'x = """\n""{DOTS}"""',
        f"x = '''\n{DOTS}'''",
        f"x = {[0.5] * 99}",
    ],
    ids=["comment", "string", "literal", "lines", "literal lines", "numbers"],
)
def test_dots_outside_keys_do_not_count(text):
    assert read_table(text.encode(), "m.toml") == tomllib.loads(text)


@pytest.mark.parametrize("key", ["command", "can_move", "before_stop"])
def test_a_long_command(monkeypatch, key):
    assert parse_program("p", {"command": "echo \\\n" + " " * 40_000 + "indented"}).command == ("echo", "indented")
    monkeypatch.setattr(shlex, "split", never)
    with pytest.raises(BadInput, match=rf"programs.p.{key}: is longer than the limit of 65,536 characters"):
        parse_program("p", {"command": ["true"], key: "x" * 500_000})


@pytest.mark.parametrize("end", [{}, {"colocate_with": "p0"}], ids=["chain", "ring"])
def test_a_long_chain_of_colocated_programs(monkeypatch, end):
    def apply(length):
        programs = {f"p{n}": {"command": "true", "colocate_with": f"p{n + 1}"} for n in range(length - 1)}
        programs[f"p{length - 1}"] = {"command": "true", **(end if length > 32 else {})}
        return applying.apply(Document(), parse_mesh_file(json.dumps({"programs": programs}).encode(), "m"), "m", "")

    assert len(apply(32)[0].writes) == 32
    monkeypatch.setattr(applying, "anchor_of", never)
    with pytest.raises(BadInput, match="its unit has more than 32 colocated programs"):
        apply(500)
