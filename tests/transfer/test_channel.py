import contextlib
import random
import socket
import struct

import msgspec
import pytest
import trio

from meshctl.model.errors import BadInput, MeshError
from meshctl.peer import channel as channels
from meshctl.peer import wire
from meshctl.peer.channel import PeerError, dial, listen
from tests.support.trees import connected, serving


class Ping(msgspec.Struct, tag=True):
    data: bytes = b""


class Pong(msgspec.Struct, tag=True):
    data: bytes


async def echo(channel):
    while True:
        await channel.send(Pong((await channel.receive(Ping)).data))


async def assert_echoes(address, identity, data=b"hello"):
    async with dial(address, identity.fingerprint) as channel:
        await channel.send(Ping(data))
        assert await channel.receive(Ping | Pong) == Pong(data)


def port_of(address):
    return int(address.rpartition(":")[2])


async def test_messages_cross_up_to_the_limit(identity):
    async with serving(identity, echo) as address:
        await assert_echoes(address, identity, bytes(wire.MAX_MESSAGE_BYTES - 100))
        with pytest.raises(MeshError, match="over the limit"):
            await assert_echoes(address, identity, bytes(wire.MAX_MESSAGE_BYTES))


async def test_another_certificate_is_refused(identity):
    async with serving(identity, echo) as address:
        with pytest.raises(PeerError, match="another fingerprint"):
            async with dial(address, "0" * 64):
                pass


@pytest.mark.parametrize(
    ("error", "text"), [(MeshError("no such move\x1b"), r"^no such move\\x1b$"), (KeyError(), "internal error")]
)
async def test_a_handlers_error_reaches_the_caller(identity, error, text):
    async def refuse(channel):
        raise error

    async with serving(identity, refuse) as address, dial(address, identity.fingerprint) as channel:
        await channel.send(Ping())
        with pytest.raises(PeerError, match=text):
            await channel.receive(Pong)


async def test_a_late_or_wrong_message_is_a_peer_error(identity):
    async with connected(identity) as (one, other):
        with pytest.raises(PeerError, match="did not answer"):
            await one.receive(Ping, timeout_s=0.01)
        await other.send(Pong(b""))
        with pytest.raises(PeerError, match="malformed"):
            await one.receive(Ping)


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:x", "127.0.0.1:99999", ":1"])
async def test_a_malformed_address_is_a_peer_error(address):
    with pytest.raises(PeerError, match="not host:port"):
        async with dial(address, ""):
            pass


async def test_a_closed_port_is_a_peer_error_and_a_taken_one_bad_input():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(PeerError, match="refused"):
            async with dial(f"127.0.0.1:{bound.getsockname()[1]}", ""):
                pass
        with pytest.raises(BadInput, match="in use"):
            await listen(*bound.getsockname())


async def test_mute_callers_hold_their_slots_only_for_the_handshake_time(identity, monkeypatch):
    monkeypatch.setattr(channels, "MAX_CONNECTIONS", 1)
    async with serving(identity, echo) as address:
        with monkeypatch.context() as patch:
            patch.setattr(channels, "HANDSHAKE_S", 0.1)
            started = trio.current_time()
            for mute in [await trio.open_tcp_stream("127.0.0.1", port_of(address)) for _ in range(3)]:
                async with mute:
                    assert await mute.receive_some() == b""
            assert trio.current_time() - started >= 0.3
        await assert_echoes(address, identity)


async def test_the_server_survives_garbage_outside_and_inside_tls(identity, caplog):
    rng = random.Random(1)
    headers = [(1, 1 << 31), (9, 0), (1, 20), (3, 20), (1, 0), (1, 10_000)]
    async with serving(identity, echo) as address:
        for kind, length in headers * 3:
            async with await trio.open_tcp_stream("127.0.0.1", port_of(address)) as raw:
                await raw.send_all(rng.randbytes(rng.randrange(200)))
            async with dial(address, identity.fingerprint) as channel:
                channel.wire._tls.write(struct.pack(">BI", kind, length) + rng.randbytes(20))
                channel.wire.flush()
                with contextlib.suppress(OSError):
                    channel.wire.socket.shutdown(socket.SHUT_WR)
                with pytest.raises(PeerError):
                    await channel.receive(Pong)
        await assert_echoes(address, identity)
    assert not caplog.records
