"""`where`, `proxy` and `logs`. Each test takes one mesh through several checks, as starting one is what costs."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import groupby

import pytest
import trio

from meshctl.agent.server.log_calls import MAX_FOLLOWERS
from meshctl.client import AsyncClient, BadInput, Client, MeshError
from meshctl.client.calling import Tickets
from meshctl.model.edit import Edit
from meshctl.model.members import Alive
from meshctl.peer.calls import ListLog, LogEnd, LogListing, LogPiece, ReadLog
from meshctl.peer.channel import MAX_CONNECTIONS, PeerError, dial
from tests.support.mesh import MESHCTL, wait_for
from tests.support.reaching import TALKER, call, proxy, started, steady_calls

ODD = b"\x1b[31mred\x1b[0m\t\x1b]0;title\x07\xc2\x9b\xff\r\nlast"


def members_in(output):
    """Who counted, in order. Nothing may be missing or repeated."""
    lines = [line.split() for line in output.split("\n")[:-1]]
    assert [int(count) for count, _ in lines] == list(range(1, len(lines) + 1))
    return "".join(member for member, _ in groupby(member for _, member in lines))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_a_proxy_and_a_follower_through_moves_restarts_and_an_outage(own_etcd, mesh_on_own_etcd, tmp_path, stack):
    etcd, mesh = own_etcd, mesh_on_own_etcd
    client, followed = Client(etcd.url, mesh.name), tmp_path / "followed"
    mesh.start("a", "b")
    mesh.apply(on="a", talk=TALKER)
    follower = stack.enter_context(started(mesh, "logs", "talk", "-f", stdout=stack.enter_context(followed.open("w"))))
    server, port = stack.enter_context(proxy(mesh, "talk"))
    wait_for(lambda: members_in(followed.read_text()) == "a")

    def goes_on():
        size = followed.stat().st_size
        wait_for(lambda: followed.stat().st_size > size + 50)
        assert call(port).outcome == "a:0"

    with steady_calls(port) as calls:
        client.move("talk", "b")
        wait_for(lambda: members_in(followed.read_text()) == "ab")
        follower.send_signal(signal.SIGSTOP)  # it sleeps through a whole epoch, and comes back to old output
        for member in "aba":
            client.move("talk", member)
            wait_for(lambda member=member: calls[-1].outcome == f"{member}:0")
        follower.send_signal(signal.SIGCONT)
    seen = Counter(each.outcome for each in calls)
    assert seen.keys() - {"reset"} == {"a:0", "b:0"}  # the program drops what it has accepted when it stops
    wait_for(lambda: members_in(followed.read_text()) == "ababa")

    mesh.signal("a", signal.SIGTERM)
    mesh.edit(lambda doc: Edit(doc).drop(Alive.key_of("a")))  # as its lease would, later
    assert call(port).outcome == "a:0"
    with pytest.raises(MeshError, match="a is down"):
        client.where("talk")
    mesh.start("a")
    goes_on()
    etcd.pause()
    goes_on()
    etcd.resume()

    client.stop("talk")
    mesh.until(lambda doc: not doc.instances["talk:0"].active)
    whole = mesh.run("logs", "talk")
    assert members_in(whole) == "ababa"
    lines, pieces = whole.splitlines(keepends=True), []
    on_b = [line for line in lines if line.endswith("b\n")]
    for wanted, member, expected in ((0, None, []), (len(lines) - 2, None, lines[2:]), (3, "b", on_b[-3:])):
        pieces.clear()
        client.logs("talk", pieces.append, lines=wanted, member=member)
        assert b"".join(each.data for each in pieces).decode() == "".join(expected)

    with socket.create_server(("127.0.0.1", mesh.doc().instances["talk:0"].ports["main"])) as stranger:
        with proxy(mesh, "talk", "--wait-for", "200ms") as (impatient, other_port):
            assert call(other_port).outcome == "reset"
            impatient.send_signal(signal.SIGINT)
            assert impatient.wait(20) == 130 and impatient.stderr.read().count(b"\n") == 1
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    client.start("talk")
    assert call(port).outcome in ("a:0", "wrong")  # its mark of readiness is that of its first run
    goes_on()

    client.remove("talk")
    assert follower.wait(30) == 0
    # It warns of this only if the agent was away for long.
    assert all(line.startswith(b"meshctl: waiting for the output of talk:0: ") for line in follower.stderr)
    assert followed.read_text().count("\n") == int((mesh.state_dir("a", "talk") / "count").read_text())
    assert members_in(followed.read_text()) == "ababa"
    server.terminate()
    assert server.wait(20) == 0 and server.stderr.read() == b""


def test_replicas_odd_output_and_crowds(mesh):
    client = Client(mesh.url, mesh.name)
    mesh.start("a", "b")
    odd = {"command": [sys.executable, "-S", "-c", f"import os; os.write(1, {ODD!r})"], "kind": "job"}
    mesh.apply(web=TALKER | {"replicas": 2, "ports": {"main": "auto", "admin": "auto"}}, odd=odd, talk=TALKER)
    replicas = [mesh.running("web", index=index) for index in (0, 1)]
    _check_where(mesh, client, replicas)
    _check_a_proxy_that_is_short_of_files(mesh, replicas)
    _check_odd_output(mesh)
    with started(mesh, "logs", "web", "-f", "-n", "1") as follower:
        prefixes = set()
        while len(prefixes) < 2:
            prefixes.add(follower.stdout.readline().decode().partition(" | ")[0])
        assert prefixes == {f"{each.ident} {each.holder}" for each in replicas}
        follower.stdout.close()
        assert follower.wait(20) == 141 and follower.stderr.read() == b""
    holder = mesh.running("talk").holder
    mesh.call(lambda store: _check_a_crowd_of_followers(store, holder, "b" if holder == "a" else "a"))
    mesh.call(lambda store: _check_that_a_call_cannot_name_a_path(store, holder))


def _check_where(mesh, client, replicas):
    addresses = [f"127.0.0.1:{each.ports['main']}" for each in replicas]
    assert mesh.cli("where", "web", "--port", "main").split() == addresses
    (place,) = json.loads(mesh.cli("where", "web:1", "--json"))["instances"]
    assert (place["member"], place["ports"]) == (replicas[1].holder, replicas[1].ports)
    client.wait("odd", "done")
    assert "odd is not running anywhere: it is done" in mesh.cli("where", "odd", status=1)
    for attempt, why in (
        (lambda: client.where("wbe"), "did you mean 'web'"),
        (lambda: client.where("web:2"), "no replica 2"),
        (lambda: client.where("web", "mian"), "did you mean 'main'"),
        (lambda: client.proxy("web", "127.0.0.1:0"), "several ports"),
        (lambda: client.proxy("odd", "127.0.0.1:0"), "no ports"),
        (lambda: client.proxy("talk", addresses[0]), "cannot listen"),
        (lambda: client.logs("web", print, member="c"), "no member 'c'"),
    ):
        with pytest.raises(BadInput, match=why):
            attempt()


def _check_a_proxy_that_is_short_of_files(mesh, replicas):
    names = {f"{each.holder}:{each.index}" for each in replicas}
    with proxy(mesh, "web", "--port", "main", prefix=("prlimit", "--nofile=80")) as (server, port):
        with ThreadPoolExecutor(100) as pool:
            assert {each.outcome for each in pool.map(call, [port] * 100)} == names
        assert call(port, os.urandom(4 << 20)).outcome in names
        subprocess.run(["prlimit", f"--pid={server.pid}", "--nofile=3:80"], check=True)
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(call, port)
            assert b"Too many open files" in server.stderr.readline()
            subprocess.run(["prlimit", f"--pid={server.pid}", "--nofile=80"], check=True)
            assert waiting.result().outcome in names


def _check_odd_output(mesh):
    assert subprocess.check_output([*MESHCTL, "logs", "odd", "-f"], env=mesh.env, timeout=60) == ODD
    last = json.loads(mesh.run("logs", "odd", "--json").splitlines()[-1])
    assert last.keys() == {"program", "index", "member", "epoch", "text"} and last["text"] == "last"
    screen, terminal = pty.openpty()
    subprocess.run([*MESHCTL, "logs", "odd"], env=mesh.env, stdout=terminal, check=True, timeout=60)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):
        while data := file.read(4096):
            shown += data
    assert shown == b"red\t\\x1b]0;title\\x07\\x9b\\xff\r\nlast"


async def _check_a_crowd_of_followers(store, source, target):
    """As many as a member has connections: each is served, and a move gets through."""
    member, client = (await store.read()).members[source], AsyncClient(store)

    async def follow(task_status):
        async with dial(member.address, member.fingerprint) as channel:
            await channel.send(ReadLog(await tickets.secret(), "talk:0", 1, 0, None))
            await channel.receive(LogPiece)
            task_status.started()
            while isinstance(await channel.receive(LogPiece | LogEnd, 60), LogPiece):
                pass

    with trio.fail_after(80):
        async with Tickets(store) as tickets, trio.open_nursery() as nursery:
            for _ in range(MAX_CONNECTIONS):
                await nursery.start(follow)
            assert await client.move("talk", target)
            assert len(nursery.child_tasks) == MAX_FOLLOWERS
            nursery.cancel_scope.cancel()


async def _check_that_a_call_cannot_name_a_path(store, name):
    member = (await store.read()).members[name]
    async with Tickets(store) as tickets, dial(member.address, member.fingerprint) as channel:
        await channel.send(ListLog(await tickets.secret(), "../keeper:0", None))
        with pytest.raises(PeerError, match="program name"):
            await channel.receive(LogListing)
