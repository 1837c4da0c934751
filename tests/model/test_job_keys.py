"""`files`, `setup`, `time_limit` and arrays, as a mesh file gives them."""

import pytest

from meshctl.model.arrays import format_numbers, parse_numbers
from meshctl.model.errors import BadInput
from meshctl.model.meshfile import parse_mesh_file, parse_program
from meshctl.model.program_input import parse_programs
from meshctl.model.writer import program_table


@pytest.mark.parametrize(("text", "plain"), [(" 0 - 3 ", "0-3"), ("9,1, 2", "1-2,9"), ("0-20:10", "0,10,20"), (7, "7")])
def test_numbers(text, plain):
    assert format_numbers(parse_numbers(text)) == plain


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"array": "0-999999999"}, "limit of 10,000"),
        ({"array": "5-1"}, "names no task"),
        ({"array": "0-9:0"}, "names no task"),
        ({"array": "1-3,2"}, "2 is given twice"),
        ({"array": "0..9"}, "expected numbers"),
        ({"array": "0-9", "kind": "service"}, "kind: each task"),
        ({"array": "0-9", "replicas": 2}, "replicas: each task"),
        ({"at_once": 2}, "only an array"),
        ({"task": 2}, "NAME.2"),
        ({"time_limit": "1h"}, "only a job"),
        ({"setup": "true", "image": "app"}, "into the image"),
        ({"setup": "touch ${MESH_STATE_DIR}/x"}, "share what it makes"),
        ({"env": {"X": "${MESH_TASK}"}}, "only a task"),
        ({"files": "sha256:abc"}, "64 hexadecimal"),
    ],
)
def test_refusals(keys, cause):
    with pytest.raises(BadInput, match=cause):
        parse_programs("p", {"command": "true", **keys})


def test_a_file_cannot_name_a_task_twice_nor_tasks_without_end():
    with pytest.raises(BadInput, match="given twice"):
        parse_mesh_file(b'programs = { s = { command = "x", array = 1 }, "s.1" = { command = "x" } }', "file")
    many = "".join(f'programs.s{number} = {{ command = "x", array = "1-10000" }}\n' for number in range(10_000))
    with pytest.raises(BadInput, match="limit of 50,000"):
        parse_mesh_file(many.encode(), "file")


@pytest.mark.parametrize(
    ("keys", "cpu", "standbys"),
    [
        ({"task": 0}, 1, 1),
        ({"task": 0, "cpu": 0, "standbys": 0}, 0, 0),
        ({"task": 0, "cpu_limit": 0.5}, 0.5, 1),
        ({"kind": "job", "migrate": "stateless"}, 0, 0),
        ({"kind": "job", "lockstep": True, "group_size": 2}, 0, 0),
        ({}, 0, 0),
    ],
)
def test_defaults_and_that_they_export(keys, cpu, standbys):
    spec = parse_program("p.0", {"command": "true", "files": ".", **keys})
    assert (spec.cpu, spec.standbys) == (cpu, standbys) and parse_program("p.0", program_table(spec)) == spec
