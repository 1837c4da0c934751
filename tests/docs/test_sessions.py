"""The manual's sessions, typed as they stand. Only paths, ports and the user are this machine's."""

import os
import re
import shutil
import socket
import sys
from contextlib import ExitStack

import pytest
import trio

from meshctl.agent.stopping import stop_member
from tests.support.manual import PAGES, ROOT, Terminal, blocks
from tests.support.mesh import Mesh, wait_for

DOCS = ROOT / "docs"
# On a loaded machine every member is crowded. This rules relief out, and still lets a guest leave an owner.
NO_RELIEF = 1.4
ON_ONE_MACHINE = [ROOT / "README.md", DOCS / "getting-started.md"]


def test_every_session_is_played():
    played = {*ON_ONE_MACHINE, DOCS / "homelab.md", DOCS / "lab.md", DOCS / "simulator.md"}
    assert {page for page in PAGES if blocks(page, "console")} == played


@pytest.mark.parametrize("page", ON_ONE_MACHINE, ids=lambda page: page.stem)
def test_on_one_machine(page, tmp_path):
    state = tmp_path / "state" / "meshctl"
    mesh = Mesh(f"sqlite://{state}/store.db", tmp_path, "default")
    mesh.ignore_real_load(min_gain=NO_RELIEF)
    for text in blocks(page, "toml"):
        (tmp_path / "mesh.toml").write_text(text)

    def as_slow_as_a_person(command):
        if agent := re.match(r"meshctl agent --name (\w+)", command):
            mesh.until(lambda doc: agent[1] in doc.loads)

    with ExitStack() as stack:
        stack.callback(lambda: [stop_member(path.parent) for path in state.glob("default/*/member.json")])
        terminal = stack.enter_context(Terminal(tmp_path, os.environ | {"XDG_STATE_HOME": str(state.parent)}))
        terminal.play(page, as_slow_as_a_person)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture
def mesh(etcd_url, tmp_path):
    with Mesh(etcd_url, tmp_path) as mesh:
        mesh.ignore_real_load(min_gain=NO_RELIEF)
        yield mesh
    assert "Traceback" not in mesh.logs()


def terminal_on(mesh, **replacements):
    examples = mesh.directory / "examples"
    replacements |= {"/opt/examples": str(examples), "python3 ": f"{sys.executable} "}
    terminal = Terminal(mesh.directory, mesh.env, replacements)
    shutil.copytree(DOCS / "examples", examples)
    for file in examples.glob("*.toml"):
        file.write_text(terminal.localized(file.read_text()))
    return terminal


def test_the_homelab(mesh):
    if missing := [name for name in ("redis-server", "redis-cli", "curl") if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    mesh.env["NO_PROXY"] = mesh.env["no_proxy"] = "*"
    mesh.start("a", "b")

    def add_the_third(command):
        # Had it been there, the load of this machine could have put both programs on it, and nothing would move.
        if command.startswith("meshctl wait cache"):
            mesh.start("c")

    ports = dict(zip(("6400", "6379", "8080"), map(str, free_ports(3)), strict=True))
    with terminal_on(mesh, **ports) as terminal:
        terminal.play(DOCS / "homelab.md", add_the_third)


def test_the_lab(mesh):
    mesh.start("ws01")

    def as_slow_as_a_person(command):
        if command == "meshctl wait fit":
            wait_for((mesh.state_dir("ws01", "fit") / "checkpoint.json").exists)
            mesh.start("ws02")
        elif command == "meshctl wait fit --for done":
            wait_for(lambda: mesh.notes("move_done"))

    # However late the owner comes, the job is still on ws01; and it does not dawdle elsewhere.
    paced = """-- sh -c '[ $MESH_MEMBER = ws01 ] && exec "$@" --pause 3600; exec "$@" --pause 0' sh python3 """
    with terminal_on(mesh, **{" --user guest": "", "-- python3 ": paced}) as terminal:
        terminal.play(DOCS / "lab.md", as_slow_as_a_person)


def test_the_simulator(tmp_path):
    (tmp_path / "owner.toml").write_text(blocks(DOCS / "simulator.md", "toml")[0])
    with Terminal(tmp_path, dict(os.environ)) as terminal:
        terminal.play(DOCS / "simulator.md")


def test_the_python_client(mesh):
    mesh.start("a")
    scope = {}
    for text in blocks(DOCS / "scripting.md", "python"):
        exec(
            text.replace('"etcd://127.0.0.1:2379"', f"{mesh.url!r}, mesh={mesh.name!r}").replace(
                ', mesh="default"', ""
            ),
            scope,
        )
    mesh.start("b")
    trio.run(scope["empty"], "a")
    assert mesh.running("nap").holder == "b"
