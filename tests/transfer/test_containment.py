"""Neither a peer nor the program leads a copy out of its root."""

import contextlib
import os
import random
import socket

import msgspec
import pytest

from meshctl.model.errors import MeshError
from meshctl.peer.wire import Kind, PeerError, decode
from meshctl.transfer import messages as m
from meshctl.transfer.changes import Changes
from meshctl.transfer.line import run_pass
from meshctl.transfer.pieces import describe
from meshctl.transfer.receiver import PassResult, TreeReceiver
from meshctl.transfer.sender import TreeSender
from tests.support.trees import both, connected, copy_pass, snapshot

ME = os.geteuid(), os.getegid()
PLAIN = m.Attributes(0o777, *ME, (1, 1), (1, 1), {})
OPENING = [m.Offer(b"", True, 1, 1, 1, ME, [ME], []), m.Start(1)]
CONTENT = [m.Write(describe(0, memoryview(b"new")), memoryview(b"new")), m.CloseFile(3, PLAIN)]
CHANGES = {
    "create": lambda path: [m.OpenFile(path, True), *CONTENT],
    "patch": lambda path: [m.OpenFile(path, False), *CONTENT],
    "remove": lambda path: [m.Remove(path)],
    "mkdir": lambda path: [m.MakeDirectory(path)],
    "chmod": lambda path: [m.FinishDirectory(path, PLAIN)],
    "symlink": lambda path: [m.Symlink(path, b"x", PLAIN)],
    "link from": lambda path: [m.HardLink(b"got", path), m.OpenFile(b"got", False), *CONTENT],
    "link to": lambda path: [m.HardLink(path, b"door")],
}
DOORS = [m.Symlink(b"door", b"../outside", PLAIN), m.Symlink(b"hatch", b"../outside/secret", PLAIN)]


@pytest.fixture
def outside(tmp_path):
    path = tmp_path / "outside"
    (path / "sub").mkdir(parents=True)
    (path / "secret").write_text("private")
    before = snapshot(path)
    yield path
    assert snapshot(path) == before and (path / "secret").stat().st_nlink == 1


async def play(identity, frame, run_other_side):
    """Sends one frame as a peer would, and gives the other side's result or error."""

    def work(line):
        line._wire.queue(Kind.MESSAGE, frame)
        line.flush()
        with contextlib.suppress(OSError):
            line._wire.socket.shutdown(socket.SHUT_WR)
        while True:
            line.get()

    async def other_side(channel):
        try:
            return await run_other_side(channel)
        finally:
            channel.wire.hang_up("done")

    async with connected(identity) as (near, far):
        return (await both(run_pass(near, work), other_side(far)))[1]


async def receive(identity, target, frame):
    return await play(identity, frame, lambda channel: TreeReceiver(target).receive_pass(channel, True))


def script(*changes):
    return msgspec.msgpack.encode([*OPENING, *changes, m.End([])])


def mutated(rng, frame):
    frame = bytearray(frame)
    for _ in range(rng.randrange(1, 3)):
        at = rng.randrange(len(frame))
        frame[at : at + rng.choice([1, 1, 1, 0, 5])] = rng.randbytes(rng.choice([1, 1, 1, 0]))
    return bytes(frame)


@pytest.mark.parametrize("change", CHANGES)
async def test_no_path_leads_outside(identity, target, outside, change):
    escapes = [b"..", b"../outside/secret", b"./../outside", os.fsencode(outside / "secret"), b"a\0b", b"."]
    for path in [*escapes, b"door/secret", b"door/sub", b"door/"]:
        assert isinstance(await receive(identity, target, script(*DOORS, *CHANGES[change](path))), MeshError), path
    for path in b"door", b"hatch":
        result = await receive(identity, target, script(*DOORS, *CHANGES[change](path)))
        assert isinstance(result, MeshError) == (change in ("patch", "chmod", "link from"))


@pytest.mark.parametrize(
    "changes",
    [
        CONTENT,
        [m.OpenFile(b"f", True)],
        [m.OpenFile(b"f", True), m.Write(b"short", memoryview(b"x"))],
        [m.OpenFile(b"f", True), m.Write(b"\xff" * 8 + CONTENT[0].pieces[8:], memoryview(b"new"))],
        [m.OpenFile(b"f", True), m.Reuse(CONTENT[0].pieces)],
        [m.OpenFile(b"f", True), m.Punch(9, 1)],
        [m.Remove(b"")],
        [m.Resume()],
    ],
)
async def test_a_senseless_change_is_refused(identity, target, changes):
    assert isinstance(await receive(identity, target, script(*changes)), MeshError)


async def test_mutated_passes_end_in_a_result_or_a_clear_error(identity, source, target, outside):
    rng = random.Random(0)
    changes = script(*DOORS, *CHANGES["create"](b"f"), *CHANGES["mkdir"](b"d"), *CHANGES["chmod"](b"d"))
    answers = msgspec.msgpack.encode([m.Have(b"f", 0o100000, False, CONTENT[0].pieces), m.Listed(), m.Synced(b"t")])
    (source / "f").write_text("newer")
    assert isinstance(await receive(identity, target, changes), PassResult)
    for _ in range(60):
        assert isinstance(await receive(identity, target, mutated(rng, changes)), PassResult | MeshError)
        sent = await play(identity, mutated(rng, answers), lambda channel: TreeSender(source).send_pass(channel, True))
        assert sent is None or isinstance(sent, MeshError)


def test_the_decoder_raises_only_peer_errors():
    rng, frame = random.Random(0), script(*(step for change in CHANGES.values() for step in change(b"p")))
    decoded = 0
    for candidate in [b"", b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", *(mutated(rng, frame) for _ in range(20_000))]:
        with contextlib.suppress(PeerError):
            decode(candidate, list[m.Message])
            decoded += 1
    assert 0 < decoded < 10_000


@pytest.mark.parametrize("swapped", ["a", "a/secret"])
async def test_the_sender_follows_no_link_swapped_in_after_its_scan(
    identity, source, target, outside, monkeypatch, swapped
):
    for name in "a", "0":  # The scan ends in "0", so "a" is opened anew.
        (source / name).mkdir()
        (source / name / "secret").write_text("public")
    send = Changes.send

    def swap_then_send(*arguments):
        (source / swapped).rename(source / "moved")
        (source / swapped).symlink_to(outside / swapped[2:])
        send(*arguments)

    monkeypatch.setattr(Changes, "send", swap_then_send)
    await copy_pass(identity, TreeSender(source), TreeReceiver(target), False)
    assert [path.read_text() for path in target.glob("*/secret")] == ["public"]
