"""Calls between members, and copies over them. A directory that is written to while it is read arrives torn."""

from collections import deque
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import trio

from meshctl.base.bell import Bell
from meshctl.model.errors import MeshError, first_of
from meshctl.peer.wire import PeerError
from meshctl.transfer.receiver import PassResult
from tests.fakes.disk import TORN

LATENCY_S = 0.01
SILENCE_S = 7.0
_PASS_S = 0.2


class Interface:
    """One machine's way to its peers. Its address is also its fingerprint."""

    def __init__(self, time, network, address, disk, before_read=lambda folder: None):
        """`network` is a dict that all share."""
        self.time, self.network, self.address, self.disk, self.before_read = time, network, address, disk, before_read
        self.unreachable_until = 0.0
        self.next_pass_hangs = False
        self.accept = None  # while an agent serves
        network[address] = self


class _Last(NamedTuple):
    words: str


class _Begun(NamedTuple):
    after: object = None


class _Read(NamedTuple):
    content: int


class _Synced:
    pass


class Connection:
    def __init__(self, interface, life):
        self.interface, self.life, self.other = interface, life, None
        self._time, self._bell = interface.time, Bell()
        self._outbox, self._inbox = deque(), deque()

    async def send(self, message):
        await self.life.step()
        self.post(message)

    async def receive(self, expected, timeout_s=30):
        with trio.move_on_after(timeout_s):
            while not self._inbox:
                with trio.move_on_after(SILENCE_S):
                    await self._bell.next_ring.wait()
                if not self._inbox and (self._cut_until > self._time.now or not self.other.life.awake):
                    raise PeerError(f"{self.other.interface.address} was silent")
        await self.life.step()
        if not self._inbox:
            raise PeerError(f"{self.other.interface.address} did not answer within {timeout_s:g} s")
        if isinstance(self._inbox[0], _Last):
            raise PeerError(self._inbox[0].words)
        if not isinstance(message := self._inbox.popleft(), expected):
            raise PeerError("the peer sent a malformed message")
        return message

    def post(self, message):
        self._outbox.append(message)
        self._time.after(self._time.about(LATENCY_S), self._deliver)

    @property
    def _cut_until(self):
        return max(self.interface.unreachable_until, self.other.interface.unreachable_until)

    def _deliver(self):
        if (left_s := self._cut_until - self._time.now) > 0:
            self._time.after(left_s + LATENCY_S, self._deliver)
        else:
            self.other._inbox.append(self._outbox.popleft())
            self.other._bell.ring()


class FakePeers:
    def __init__(self, interface, life):
        self.secret = interface.address.encode()
        self._interface, self._life, self._time = interface, life, interface.time

    @asynccontextmanager
    async def dial(self, address, fingerprint):
        await self._life.step(self._time.about(LATENCY_S))
        if (peer := self._interface.network.get(address)) is None or peer.accept is None:
            raise PeerError(f"cannot reach {address}")
        if fingerprint != address:
            raise PeerError(f"{address} is not the expected member: its certificate has another fingerprint")
        peer.accept(connection := Connection(self._interface, self._life))
        try:
            yield connection
        finally:
            connection.post(_Last(f"{self._interface.address} hung up"))

    async def serve(self, handle):
        async def answer(connection):
            words = f"{self._interface.address} hung up"
            try:
                await handle(connection)
            except* MeshError as errors:
                words = f"{self._interface.address} refused: {first_of(errors)}"
            finally:
                connection.post(_Last(words))

        def accept(caller):
            connection = Connection(self._interface, self._life)
            connection.other, caller.other = caller, connection
            nursery.start_soon(answer, connection, name="Serve")

        async with trio.open_nursery() as nursery:
            try:
                self._interface.accept = accept
                await trio.sleep_forever()
            finally:
                self._interface.accept = None

    def client_sender(self, root, *, changes_only):
        return self.sender(root)

    def sender(self, root, account=None):
        return _Sender(self._interface, self._life, root)

    def receiver(self, root, basis=None, owner=None, account=None, twin=None):
        return _Receiver(self._interface, self._life, root)


class _End:
    def __init__(self, interface, life, root):
        self._interface, self._life, self._root = interface, life, root
        self._time, self._disk = interface.time, interface.disk


class _Sender(_End):
    _after = None  # names the last pass that arrived
    _snapshot = _sent = None

    async def send_pass(self, channel, final, rate=0, *, before_snapshot=False):
        self._after = self._sent = None
        await channel.send(_Begun())
        await channel.send(_Read(await self._read()))
        self._after = await channel.receive(_Synced)

    async def distance(self):
        await self._life.step(self._time.about(LATENCY_S))
        if (folder := self._disk.find(self._root)) and self._time.random() < 0.7:
            self._interface.before_read(folder)
        if self._after is None or self._time.random() < 0.1:
            return "far"
        return "unchanged" if folder and folder.there and folder.content == self._sent else "near"

    async def take_snapshot(self):
        after, self._after, self._sent = self._after, None, None
        self._snapshot = after, await self._read()

    async def send_snapshot(self, channel, rate=0):
        (after, content), self._snapshot = self._snapshot, None
        await channel.send(_Begun(after))
        await self._life.step(self._time.about(_PASS_S))
        await channel.send(_Read(content))
        self._after, self._sent = await channel.receive(_Synced), content

    def drop_snapshot(self):
        self._snapshot = None

    async def _read(self):
        folder = self._disk.find(self._root)
        before = folder and folder.content
        await self._life.step(self._time.about(_PASS_S))
        if not (folder and folder.there):
            raise MeshError(f"cannot read {self._root} on the source")
        self._interface.before_read(folder)
        return before if folder.content == before else TORN


class _Receiver(_End):
    _last = None

    async def receive_pass(self, channel, final, on_progress=None):
        return await self._receive(channel, on_progress, resumes=False)

    async def receive_snapshot(self, channel, on_progress=None):
        return await self._receive(channel, on_progress, resumes=True)

    async def mirror_to(self, root):
        source = self._disk.find(self._root)
        with _writing(root):
            folder = await self._open(root)
            await self._life.step(self._time.about(_PASS_S))
            self._disk.need_room()
        if not (source and source.there and folder.there):
            raise MeshError(f"{self._root} has vanished")
        self._disk.fill(folder, source.content)

    def follow(self, root, basis):
        self._root = root

    async def _receive(self, channel, on_progress, resumes):
        last, self._last = self._last, None
        if self._interface.next_pass_hangs:
            self._interface.next_pass_hangs = False
            await trio.sleep_forever()
        if (await channel.receive(_Begun)).after is not last and resumes:
            raise MeshError("the copy has changed since the last pass")
        with _writing(self._root):
            folder = await self._open(self._root)
            content = (await channel.receive(_Read)).content
            self._disk.need_room()
        if not folder.there:
            raise MeshError(f"{self._root} has vanished")
        self._disk.fill(folder, content)
        if on_progress:
            on_progress(1, 1)
        await channel.send(synced := _Synced())
        self._last = synced
        # A large tree gets a second pass.
        return PassResult(0, 1 << 30 if self._time.random() < 0.2 else 1, ())

    async def _open(self, root):
        def make():
            if not self._disk.is_dir(root):
                self._disk.make_private_dir(root, None)
            self._disk.need_to_write()
            self._disk.fill(folder := self._disk.find(root), TORN)
            return folder

        return await self._life.blocking(make)


@contextmanager
def _writing(root):
    try:
        yield
    except OSError as error:
        raise MeshError(f"cannot write {root}: {error.strerror}") from error
