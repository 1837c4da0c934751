"""A pass that fails says why on both sides, and the next one is exact."""

import errno
import os
import random
import socket
import threading
import time

import pytest
import trio

from meshctl.model.errors import MeshError
from meshctl.peer import wire
from meshctl.peer.channel import PeerError
from meshctl.transfer import survey, syncer
from meshctl.transfer.outbox import Outbox
from meshctl.transfer.receiver import CannotReceive, TreeReceiver
from meshctl.transfer.sender import TreeSender
from meshctl.transfer.staged_file import StagedFile
from tests.support.trees import both, connected, copy_pass, snapshot, try_pass

MIB = 1 << 20


@pytest.fixture
def ends(source, target):
    (source / "data").write_bytes(random.Random(0).randbytes(3 * MIB))
    return TreeSender(source), TreeReceiver(target)


def before_first(monkeypatch, owner, name, action):
    """Runs `action` just before the first call of a method."""
    original = getattr(owner, name)

    def hooked(*arguments):
        setattr(owner, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, hooked)


async def test_the_receiver_can_tell_the_senders_fault_from_its_own(identity, source, target):
    _, gone = await try_pass(identity, TreeSender(source / "gone"), TreeReceiver(target), True)
    (source / "file").touch()
    _, own = await try_pass(identity, TreeSender(source), TreeReceiver(source / "file" / "below"), True)
    assert (gone.by_peer, own.by_peer) == (True, False)


async def test_a_cut_connection_is_resumed(identity, source, target, ends, monkeypatch):
    sender, receiver = ends
    async with connected(identity) as (near, far):
        before_first(monkeypatch, StagedFile, "write", lambda: near.wire.socket.shutdown(socket.SHUT_RDWR))
        results = await both(sender.send_pass(near, False, 4 * MIB), receiver.receive_pass(far, False))
    assert [type(result) for result in results] == [PeerError, PeerError]
    assert (await copy_pass(identity, sender, receiver, True)).bytes_sent < 3 * MIB
    assert snapshot(target) == snapshot(source)


@pytest.mark.parametrize("side", ["sender", "receiver"])
async def test_cancelling_ends_the_thread_and_tells_the_peer(identity, source, target, ends, monkeypatch, side):
    sender, receiver = ends
    scope, busy = trio.CancelScope(), []
    write = StagedFile.write

    def slow_write(*arguments):
        busy.append(threading.current_thread())
        trio.from_thread.run_sync(scope.cancel)
        time.sleep(0.05)
        write(*arguments)
        busy.pop()

    async def cancelled(call):
        with scope:
            await call
        assert side == "sender" or not busy

    with monkeypatch.context() as patch:
        patch.setattr(StagedFile, "write", slow_write)
        async with connected(identity) as (near, far):
            calls = {"sender": sender.send_pass(near, False, MIB), "receiver": receiver.receive_pass(far, False)}
            own, peers = await both(cancelled(calls.pop(side)), *calls.values())
    assert scope.cancelled_caught and own is None and isinstance(peers, PeerError)
    await copy_pass(identity, sender, receiver, True)
    assert snapshot(target) == snapshot(source)


async def test_a_corrupt_block_is_refused(identity, source, target, ends, monkeypatch):
    write = Outbox.write
    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "write", lambda self, pieces, data: write(self, pieces, bytes(data)[::-1]))
        errors = await try_pass(identity, *ends, True)
    assert [str(error) for error in errors] == ["a block of data arrived corrupt"] * 2
    await copy_pass(identity, *ends, True)
    assert snapshot(target) == snapshot(source)


async def test_a_basis_that_changes_is_not_believed(identity, source, target, ends, monkeypatch):
    basis = target.with_name("basis")
    await copy_pass(identity, ends[0], TreeReceiver(basis), True)
    before_first(monkeypatch, StagedFile, "reuse", lambda: (basis / "data").write_bytes(bytes(3 * MIB)))
    _, error = await try_pass(identity, ends[0], TreeReceiver(target, basis), True)
    assert "the kept copy of data changed" in str(error)


async def test_a_writer_in_the_final_pass_is_reported(identity, source, ends, monkeypatch):
    before_first(monkeypatch, Outbox, "write", lambda: os.truncate(source / "data", 4 * MIB))
    _, error = await try_pass(identity, *ends, True)
    assert "data changed during the final pass" in str(error)


@pytest.mark.parametrize("round_bytes", [MIB, 100 * MIB], ids=["midway", "at the end"])
async def test_a_failed_sync_is_never_followed_by_trust_in_the_cache(identity, ends, monkeypatch, round_bytes):
    monkeypatch.setattr(syncer, "_ROUND_BYTES", round_bytes)
    fsync, errors = os.fsync, [OSError(errno.EIO, "Input/output error")]  # Linux reports it once.

    def failing(fd):
        if os.readlink(f"/proc/self/fd/{fd}").endswith("/data") and errors:
            raise errors.pop()
        fsync(fd)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        _, error = await try_pass(identity, *ends, True)
    assert "Input/output error" in str(error)
    assert (await copy_pass(identity, *ends, True)).bytes_sent == 3 * MIB


async def test_too_little_space_is_found_before_any_data(identity, ends, small_disk):
    (small_disk / "other").write_bytes(bytes(2 * MIB))
    told, error = await try_pass(identity, ends[0], TreeReceiver(small_disk / "staged"), False)
    assert isinstance(error, CannotReceive) and MIB <= error.short_bytes < MIB + 65536
    assert isinstance(told, PeerError) and "too little space" in str(told)
    assert os.listdir(small_disk / "staged") == []


async def test_a_disk_that_fills_midway(identity, source, ends, small_disk, monkeypatch):
    receiver = TreeReceiver(small_disk / "staged")
    before_first(monkeypatch, StagedFile, "write", lambda: (small_disk / "other").write_bytes(bytes(2 * MIB)))
    for error in await try_pass(identity, ends[0], receiver, False):
        assert isinstance(error, MeshError) and "disk is full: cannot write data" in str(error)
    (small_disk / "other").unlink()
    await copy_pass(identity, ends[0], receiver, True)
    assert snapshot(small_disk / "staged") == snapshot(source)


async def test_a_busy_side_is_not_taken_for_dead(identity, source, target, ends, monkeypatch):
    monkeypatch.setattr(wire, "BEAT_S", 0.02)
    monkeypatch.setattr(wire, "SILENCE_S", 1.0)
    sender, receiver = ends
    before_first(monkeypatch, survey, "list_staged", lambda: time.sleep(1.2))  # The sender waits to read,
    before_first(monkeypatch, StagedFile, "write", lambda: time.sleep(1.2))  # and then to write.
    async with connected(identity) as (near, far):
        near.wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        sent, _ = await both(sender.send_pass(near, True), receiver.receive_pass(far, True))
    assert sent is None and snapshot(target) == snapshot(source)


async def test_a_frozen_peer_is(identity, ends, monkeypatch):
    monkeypatch.setattr(wire.Wire, "beat", lambda self: None)
    async with connected(identity) as (_, far):
        monkeypatch.setattr(wire, "SILENCE_S", 0.05)
        with pytest.raises(PeerError, match="silent"):
            await ends[1].receive_pass(far, False)


async def test_a_missing_source_is_not_an_empty_one(identity, target, tmp_path):
    target.mkdir()
    (target / "kept").touch()
    for error in await try_pass(identity, TreeSender(tmp_path / "missing"), TreeReceiver(target), True):
        assert "missing on the source: No such file" in str(error)
    assert os.listdir(target) == ["kept"]


async def test_the_sides_must_agree_on_the_final_pass(identity, ends):
    async with connected(identity) as (near, far):
        _, error = await both(ends[0].send_pass(near, False), ends[1].receive_pass(far, True))
    assert "disagree" in str(error)
