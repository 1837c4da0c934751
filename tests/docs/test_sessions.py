"""The manual's sessions, typed as they stand. Only paths, ports and the user are this machine's."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import chain

import pytest
import trio

from meshctl.agent.stopping import stop_member
from tests.chaos.rig.network import Network
from tests.support.folders import write
from tests.support.manual import PAGES, ROOT, Terminal, blocks
from tests.support.mesh import Mesh, wait_for
from tests.support.reaching import listens
from tests.support.wheels import write_wheel

DOCS = ROOT / "docs"
# On a loaded machine every member is crowded. This rules relief out, and still lets a guest leave an owner.
NO_RELIEF = 1.4


def test_every_session_is_played():
    played = {DOCS / "getting-started.md", DOCS / "homelab.md", DOCS / "lab.md", DOCS / "simulator.md"}
    assert {page for page in PAGES if blocks(page, "console")} == played


def test_getting_started(tmp_path):
    page, state = DOCS / "getting-started.md", tmp_path / "state" / "meshctl"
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


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")


def homelab_on(mesh, **ports):
    (secrets := mesh.directory / "homelab.env").write_text("REDISCLI_AUTH=change-me\n")
    return terminal_on(mesh, **ports, **{"/etc/homelab.env": str(secrets)})


def test_the_homelab(mesh):
    require("redis-server", "redis-cli", "curl")
    mesh.env["NO_PROXY"] = mesh.env["no_proxy"] = "*"
    mesh.start("a", "b")

    def add_the_third(command):
        # Had it been there, the load of this machine could have put both programs on it, and nothing would move.
        if command.startswith("meshctl wait cache"):
            mesh.start("c")
            wait_for(lambda: all(listens("127.0.0.1", int(ports[each])) for each in ("6379", "8080")))

    ports = dict(zip(("6400", "6379", "8080"), map(str, free_ports(3)), strict=True))
    with homelab_on(mesh, **ports) as terminal:
        terminal.play(DOCS / "homelab.md", add_the_third)


def test_the_homelab_answers_at_every_member_through_a_drain_of_each(tmp_path):
    require("redis-server", "redis-cli", "ip", "nsenter")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make network namespaces")
    with ThreadPoolExecutor(1) as thread:  # which stays behind in the bridge's namespace
        thread.submit(drain_each_in_turn, tmp_path).result()


def drain_each_in_turn(directory):
    network, done = Network("abc"), threading.Event()
    with Mesh(f"sqlite://{directory}/store.db", directory) as mesh, ThreadPoolExecutor(3) as browsers:
        mesh.apply()
        for name, address in network.address.items():
            mesh.spawn(name, "--listen", f"{address}:0", prefix=network.inside(name))
        mesh.until(lambda doc: len(doc.loads) == 3)
        homelab_on(mesh)
        mesh.cli("apply", directory / "examples" / "homelab.toml")
        wait_for(lambda: all(listens(address, 8080) for address in network.address.values()))
        visits = [browsers.submit(keep_visiting, address, done) for address in network.address.values()]
        try:
            for name in network.address:
                for program in ("cache", "guestbook"):
                    mesh.running(program)
                mesh.cli("drain", name, "--wait")
                mesh.cli("uncordon", name)
        finally:
            done.set()
        counts = [each.result() for each in visits]
        assert all(instance.moves for instance in mesh.doc().instances.values())
        assert "change-me" not in mesh.run("export") and "Traceback" not in mesh.logs()
    # Had Redis lost a write, a count would have been given twice.
    assert all(counts) and len(set(chain(*counts))) == sum(map(len, counts))
    print(f"{sum(map(len, counts))} visits, none refused or reset")


def keep_visiting(address, done):
    """Any connection that is refused or reset raises."""
    counts = []
    while not done.wait(0.05):
        with closing(HTTPConnection(address, 8080, timeout=60)) as browser:
            browser.request("GET", "/")
            counts.append(int(browser.getresponse().read().removeprefix(b"visit ")))
    return counts


def test_the_lab(mesh):
    mesh.apply(policy={"min_gain": NO_RELIEF, "tick": "1s"})
    mesh.start("ws01")
    folder = write(mesh.directory / "fit", **{".gitignore": "results*\noutput-*\n"})
    wheel = write_wheel(folder / "wheels", "model", "1.0", "")
    write(folder, **{"requirements.txt": f"--no-index\n./wheels/{wheel.name}\n"})
    shutil.copy(DOCS / "examples" / "fit.py", folder)

    def as_slow_as_a_person(command):
        if command == "meshctl wait long":
            wait_for((mesh.state_dir("ws01", "long") / "checkpoint.json").exists)
            mesh.start("ws02")
        elif command == "meshctl wait long --for done":
            wait_for(lambda: mesh.notes("move_done"))

    # However late the owner comes, the job is still on ws01; and it does not dawdle elsewhere.
    paced = """sh -c '[ $MESH_MEMBER = ws01 ] && exec "$@" --pause 3600; exec "$@"' sh python3 fit.py"""
    with Terminal(folder, mesh.env, {" --user guest": "", "python3 fit.py --pause 0.1": paced}) as terminal:
        terminal.play(DOCS / "lab.md", as_slow_as_a_person)
    assert len(list(mesh.data_dir("ws01").glob("setups/*"))) == 1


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
