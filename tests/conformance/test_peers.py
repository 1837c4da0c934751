"""What every Peers promises."""

from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from meshctl.model.errors import MeshError, unwrapped
from meshctl.peer.calls import Bye, Fetch, SendPass
from meshctl.peer.channel import listen
from meshctl.peer.identity import load_identity
from meshctl.peer.wire import PeerError
from meshctl.transfer.peers import TlsPeers
from tests.fakes.disk import FakeDisk
from tests.fakes.life import Life
from tests.fakes.peers import FakePeers, Interface


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return load_identity(tmp_path_factory.mktemp("identity"))


class Real:
    def __init__(self, identity, listener):
        self.server = self.caller = TlsPeers(identity, listener)
        self.address, self.fingerprint = f"127.0.0.1:{listener.port}", identity.fingerprint

    def put(self, root, number):
        Path(root).mkdir(exist_ok=True)
        Path(root, "file").write_text(str(number))

    def get(self, root):
        return int(Path(root, "file").read_text())


class Fake:
    address = fingerprint = "server:1"

    def __init__(self, time, root):
        network, self._disk = {}, FakeDisk(time)
        for path in root.iterdir():
            self._disk.make_dirs(str(path))
        self.server, self.caller = (
            FakePeers(Interface(time, network, address, self._disk), Life(time)) for address in (self.address, "caller")
        )

    def put(self, root, number):
        if not self._disk.is_dir(root):
            self._disk.make_private_dir(root, None)
        self._disk.find(root).content = number

    def get(self, root):
        return self._disk.find(root).content


@pytest.fixture
async def pair(time, identity, tmp_path):
    for end in ("source", "target", "mirror"):
        (tmp_path / end).mkdir()
    return Fake(time, tmp_path) if time else Real(identity, await listen("127.0.0.1", 0))


@asynccontextmanager
async def called(pair, handle, fingerprint=None):
    with unwrapped(), trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pair.server.serve, handle)
            async with pair.caller.dial(pair.address, fingerprint or pair.fingerprint) as connection:
                yield connection
            nursery.cancel_scope.cancel()


async def echo(connection):
    while True:
        await connection.send(await connection.receive(SendPass))


async def test_messages_arrive_in_order(pair, time):
    messages = [SendPass(f"p:{index}", False) for index in range(20)]
    async with called(pair, echo) as connection:
        for message in messages:
            await connection.send(message)
        assert [await connection.receive(SendPass) for _ in messages] == messages


async def test_another_member_at_the_address_hears_nothing(pair, time):
    heard = []

    async def listen_in(connection):
        heard.append(await connection.receive(Fetch))

    with pytest.raises(PeerError, match="another fingerprint"):
        async with called(pair, listen_in, "00" * 32) as connection:
            await connection.send(Fetch(pair.caller.secret, "m1"))
    assert not heard


async def test_a_refusal_reaches_the_caller(pair, time):
    async def refuse(connection):
        raise MeshError("not today")

    async with called(pair, refuse) as connection:
        with pytest.raises(PeerError, match="not today"):
            await connection.receive(Bye)


async def test_a_wait_ends_in_its_time_and_a_wrong_message_is_an_error(pair, time):
    async with called(pair, echo) as connection:
        with pytest.raises(PeerError, match="did not answer within"):
            await connection.receive(Bye, 0.05)
        await connection.send(SendPass("p:0", False))
        with pytest.raises(PeerError, match="malformed"):
            await connection.receive(Bye)


async def test_the_server_learns_that_the_caller_has_gone(pair, time):
    gone = trio.Event()

    async def wait(connection):
        await connection.send(Bye())
        with pytest.raises(PeerError):
            await connection.receive(Bye, 1000)
        gone.set()

    async with called(pair, wait):
        async with pair.caller.dial(pair.address, pair.fingerprint) as second:
            await second.receive(Bye)
        await gone.wait()


async def test_a_last_pass_brings_what_was_written_since_the_first(pair, time, tmp_path):
    source, target = f"{tmp_path}/source/state", f"{tmp_path}/target/state"
    sender, receiver, progress = pair.server.sender(source), pair.caller.receiver(target), []

    async def serve(connection):
        while True:
            await sender.send_pass(connection, (await connection.receive(SendPass)).final)

    async with called(pair, serve) as connection:
        for number, final in ((1, False), (22, True)):
            pair.put(source, number)
            await connection.send(SendPass("p:0", final))
            await receiver.receive_pass(connection, final, lambda *figures: progress.append(figures))
            assert pair.get(target) == number
    assert progress


async def test_a_snapshot_is_of_when_it_was_taken_and_can_be_mirrored(pair, time, tmp_path):
    source, target, mirror = (f"{tmp_path}/{end}/state" for end in ("source", "target", "mirror"))
    sender, receiver = pair.server.sender(source), pair.caller.receiver(target)

    async def serve(connection):
        pair.put(source, 1)
        assert await sender.distance() == "far"
        await sender.send_pass(connection, False, before_snapshot=True)
        pair.put(source, 22)
        await sender.take_snapshot()
        pair.put(source, 333)
        await sender.send_snapshot(connection)
        assert await sender.distance() != "unchanged"
        await connection.send(Bye())

    async with called(pair, serve) as connection:
        await receiver.receive_pass(connection, False)
        await receiver.receive_snapshot(connection)
        await connection.receive(Bye)
    await receiver.mirror_to(mirror)
    assert pair.get(target) == pair.get(mirror) == 22


async def test_a_source_that_is_missing_fails_the_pass(pair, time, tmp_path):
    async def serve(connection):
        await pair.server.sender(f"{tmp_path}/source/state").send_pass(connection, True)

    async with called(pair, serve) as connection:
        with pytest.raises(MeshError, match="cannot read"):
            await pair.caller.receiver(f"{tmp_path}/target/state").receive_pass(connection, True)
