"""The clashes of a published port that `apply` and `run` refuse, and what it costs a mesh that has none."""

import json
import re
import subprocess
import sys

import pytest

from meshctl.model.errors import BadInput
from meshctl.model.members import Member
from meshctl.model.meshfile import parse_mesh_file
from meshctl.model.programs import Instance, Program
from meshctl.model.spec import Spec
from meshctl.sched.commands import applying
from tests.support.seeding import document

MESH = (
    Member("a", "id", 1, 1, address="[::1]:7000"),
    Program("web", "line", Spec(("serve",), ports={"http": "auto", "admin": 81}, publish={"http": 8080})),
    Instance("web", 0, "line", holder="a", ports={"http": 24000}),
    Program("gone", "line", Spec(("serve",), ports={"main": 82}), removed=True),
)


def publishing(port):
    return {"command": "serve", "ports": {"main": "auto"}, "publish": {"main": port}}


def apply(**programs):
    return applying.apply(document(*MESH), parse_mesh_file(json.dumps({"programs": programs}).encode(), "f"), "f", "l")


@pytest.mark.parametrize(
    ("programs", "cause"),
    [
        ({"api": publishing(8080)}, "api.publish: web publishes port 8080 already"),
        ({"x": publishing(90), "y": publishing(90)}, "y.publish: x publishes port 90 already"),
        ({"api": publishing(81)}, "api.publish: every member must listen on port 81, but web has it"),
        ({"api": publishing(24000)}, "but web:0 on a has it"),
        ({"api": publishing(7000)}, "but the agent of a has it"),
        ({"api": {"command": "serve", "ports": {"main": 8080}}}, "api.ports: web publishes port 8080 on every member"),
    ],
)
def test_a_clash_is_refused(programs, cause):
    with pytest.raises(BadInput, match=cause):
        apply(**programs)


def test_a_port_may_change_hands_in_one_file_and_a_removed_program_has_none():
    assert len(apply(web=publishing(82), api=publishing(8080))) == 2


def test_an_agent_and_a_keeper_load_nothing_for_keys_that_are_not_in_use():
    code = "import sys, meshctl.agent.main, meshctl.runtime.keeper.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if re.search(r"publishing|forwarding|reaching|env_file|\.spans", name)] == []
