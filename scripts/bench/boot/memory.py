"""Programs that keep their memory, with Debian's own CRIU and kernel."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from bench.boot.mesh import PYTHON, Mesh, check
from bench.findings import Finding

_SERVER = """
import json, os, socket, sys, threading, time
pages, turns = bytearray(4096 * 512), [0]
def scribble():
    while True:
        at, byte = turns[0] % 512 * 4096, turns[0] // 512 % 255
        assert pages[at] == byte, "a page is stale"
        pages[at], turns[0] = (byte + 1) % 255, turns[0] + 1
        time.sleep(0.002)
(scribbler := threading.Thread(target=scribble)).start()
listener, secret, calls = socket.create_server(("127.0.0.1", int(sys.argv[1]))), os.urandom(8).hex(), 0
while True:
    with listener.accept()[0] as caller:
        calls, turn = calls + 1, turns[0]
        while scribbler.is_alive() and turns[0] < turn + 512:
            time.sleep(0.1)
        secret *= scribbler.is_alive()
        told = {"secret": secret, "calls": calls, "clock": time.monotonic(), "uid": os.getuid()}
        told |= {"idle": os.sched_getscheduler(0) == os.SCHED_IDLE, "home": os.listdir("/home")}
        caller.sendall(json.dumps(told | {"variables": open(os.environ["MESH_VARIABLES_FILE"]).read()}).encode())
"""
_CALLER = """
import socket, sys, time
while (caller := socket.socket()).connect_ex(("127.0.0.1", int(sys.argv[1]))):
    time.sleep(0.1)
print(caller.makefile().read())
"""


def _server(port: int) -> dict[str, object]:
    return {
        "command": [*PYTHON, "-c", _SERVER, str(port)],
        "migrate": "memory",
        "user": "guest",
        "ports": {"tcp": port},
    }


def _ask(mesh: Mesh, port: int) -> Any:
    return json.loads(mesh.sh(shlex.join(["timeout", "60", *PYTHON, "-c", _CALLER, str(port)])))


def _goes_on(what: str, before: Any, after: Any) -> Finding:
    is_same = [after[key] for key in ("secret", "uid", "calls")] == [
        before["secret"],
        before["uid"],
        before["calls"] + 1,
    ]
    return Finding(
        f"{what}, the same process answers, and its clock is later",
        is_same and bool(after["secret"]) and after["clock"] > before["clock"],
    )


@check
def memory_moves(mesh: Mesh) -> Iterator[Finding]:
    mesh.sh("touch /home/diary")
    mesh.apply("a", listens=_server(7001))
    told = _ask(mesh, 7001)
    for member, is_owned in (("b", True), ("a", False)):
        mesh.meshctl(f"move listens {member} --wait")
        before, told = told, _ask(mesh, 7001)
        yield _goes_on(f"moved to {member} with its listening socket", before, told)
        left = f"/srv/{'a' if is_owned else 'b'}/meshctl/instances/listens/0/current/state/.meshctl-memory/whole"
        yield Finding(
            "the stop dumped only the pages that had been written", json.loads(mesh.sh(f"cat {left}"))["tracked"]
        )
        has_its_terms = (told["idle"], told["home"]) == (is_owned, [] if is_owned else ["diary"])
        yield Finding("it has that member's priority, and sees what that member shows", has_its_terms)
        yield Finding("its file of variables names that member", f"MESH_MEMBER={member}\n" in told["variables"])
    holder = "import socket, time; s = socket.create_connection(('127.0.0.1', 2379)); time.sleep(3600)"
    mesh.apply("a", talks={"command": [*PYTHON, "-c", holder], "migrate": "memory", "user": "guest"})
    pid = mesh.until_instance("talks", state="running")["pid"]
    mesh.sh(f"timeout 60 sh -c 'until ls -l /proc/{pid}/fd | grep -q socket; do sleep 1; done'")
    said = mesh.meshctl("move talks b --wait", None).strip().splitlines()[-1]
    has_stayed = mesh.until_instance("talks", state="running")["pid"] == pid
    yield Finding(f"one with a connection stays, and runs on: {said}", has_stayed and "open TCP connection" in said)
    mesh.meshctl("rm talks")
    mesh.until(lambda status: not any(each["pid"] for each in status["programs"].get("talks", {}).get("instances", ())))


@check
def memory_reboots(mesh: Mesh) -> Iterator[Finding]:
    mesh.apply("a", survives=_server(7002))
    before = _ask(mesh, 7002)
    mesh.shut_down()
    mesh.boot()
    mesh.until_both_joined()
    yield _goes_on("after a reboot", before, _ask(mesh, 7002))
