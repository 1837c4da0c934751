"""What arrives, and how much is sent for it."""

import os
import random
import socket
import struct
import subprocess

import pytest
import trio

from meshctl.transfer import syncer
from meshctl.transfer.pieces import BLOCK_BYTES
from meshctl.transfer.receiver import TreeReceiver
from meshctl.transfer.sender import TreeSender
from meshctl.transfer.tree import remove_tree, tree_bytes
from tests.support.trees import both, connected, copy_pass, set_xattr, snapshot

MIB = 1 << 20


def noise(size):
    return random.Random(size).randbytes(size)


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


async def test_a_tree_arrives_as_it_was(identity, source, target, monkeypatch):
    (source / "empty").mkdir()
    (source / "locked").mkdir()
    (source / "locked/file").write_bytes(noise(MIB + 1))
    (source / os.fsdecode(b"\xff\n name")).touch()
    os.link(source / "locked/file", source / "second name")
    (source / "dangling").symlink_to("../nowhere")
    os.link(source / "dangling", source / "linked symlink", follow_symlinks=False)
    os.mkfifo(source / "pipe")
    monkeypatch.chdir(source)
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind("socket")
    for path in source, source / "locked/file":
        set_xattr(path, b"user.\xff", b"\0value")
    if os.geteuid() == 0:
        for path in source, source / "dangling", source / "locked/file":
            os.lchown(path, 1234, 5678)
    os.chmod(source / "locked/file", 0o6555)
    os.chmod(source / "locked", 0o1500)
    os.chmod(source, 0o550)
    os.utime(source / "dangling", ns=(1, -1_000_000_001), follow_symlinks=False)
    os.utime(source / "locked/file", ns=(123_456_789, 987_654_321))

    sender, receiver = TreeSender(source), TreeReceiver(target)
    async with connected(identity) as (near, far):
        _, first = await both(sender.send_pass(near, False), receiver.receive_pass(far, False))
        _, last = await both(sender.send_pass(near, True), receiver.receive_pass(far, True))

    assert (first.bytes_sent, last.bytes_sent, last.total_bytes) == (MIB + 1, 0, MIB + 1)
    assert last.skipped == ("pipe", "socket")
    assert {(root / "locked/file").stat().st_atime_ns for root in (source, target)} == {123_456_789}
    assert snapshot(target) == snapshot(source)


async def test_a_file_does_not_inherit_an_acl_that_it_lacks(identity, source, target):
    entries = [(0x01, 7, -1), (0x02, 5, 1234), (0x04, 5, -1), (0x10, 5, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    (source.parent / "plain").touch()
    set_xattr(source, "system.posix_acl_default", acl)
    (source / "inherits").touch()
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    (source.parent / "plain").rename(source / "plain")
    await copy_pass(identity, sender, receiver, True)
    assert snapshot(target) == snapshot(source)


async def test_holes_stay_holes_and_new_ones_are_punched(identity, source, target):
    (source / "vast").touch()
    os.truncate(source / "vast", 1 << 40)
    for offset in range(0, 40 * BLOCK_BYTES, BLOCK_BYTES):
        patch(source / "vast", (1 << 39) + offset, b"x")
    (source / "emptied").write_bytes(noise(MIB))
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    os.truncate(source / "emptied", 0)
    os.truncate(source / "emptied", MIB)
    await copy_pass(identity, sender, receiver, True)

    assert tree_bytes(target) <= tree_bytes(source) + 16384 < MIB
    assert (target / "emptied").read_bytes() == bytes(MIB)
    with (target / "vast").open("rb") as file:
        assert (file.seek(0, os.SEEK_END), os.pread(file.fileno(), 3, (1 << 39) - 1)) == (1 << 40, b"\0x\0")


@pytest.mark.parametrize("fresh", ["neither", "sender", "receiver"])
async def test_a_later_pass_sends_only_changed_blocks(identity, source, target, fresh):
    (source / "data").write_bytes(noise(2 * MIB))
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    patch(source / "data", MIB + 5, b"changed")
    sender = TreeSender(source) if fresh == "sender" else sender
    receiver = TreeReceiver(target) if fresh == "receiver" else receiver
    assert (await copy_pass(identity, sender, receiver, True)).bytes_sent == BLOCK_BYTES
    assert snapshot(target) == snapshot(source)


async def test_a_move_back_reuses_the_basis_and_leaves_it_alone(identity, source, target, tmp_path):
    (source / "data").write_bytes(noise(2 * MIB))
    basis = tmp_path / "kept"
    await copy_pass(identity, TreeSender(source), TreeReceiver(basis), True)
    target.mkdir()
    os.link(basis / "data", target / "data")
    kept = snapshot(basis)
    patch(source / "data", 5, b"changed")

    result = await copy_pass(identity, TreeSender(source), TreeReceiver(target, basis), True)

    assert result.bytes_sent == BLOCK_BYTES
    assert snapshot(target) == snapshot(source)
    assert snapshot(basis) == kept and (basis / "data").stat().st_nlink == 1


@pytest.mark.parametrize(
    "meddle",
    [
        remove_tree,
        lambda root: (root / "stray").touch(),
        lambda root: (root / "data").write_text("wrong"),
        lambda root: (remove_tree(root), root.symlink_to("source")),
    ],
)
async def test_a_staged_copy_that_was_meddled_with_is_mended(identity, source, target, settle, meddle):
    (source / "data").write_text("right")
    settle()
    sender, receiver = TreeSender(source), TreeReceiver(target, target.parent / "missing basis")
    await copy_pass(identity, sender, receiver, False)
    settle()
    meddle(target)
    await copy_pass(identity, sender, receiver, True)
    assert snapshot(target) == snapshot(source) and not target.is_symlink()


async def test_a_tree_deeper_than_any_path_is_copied_and_removed(identity, source, target):
    def descend(root, make):
        fd = os.open(root, os.O_RDONLY)
        for _ in range(300):
            if make:
                os.mkdir("d" * 20, dir_fd=fd)
            fd, parent = os.open("d" * 20, os.O_RDONLY, dir_fd=fd), fd
            os.close(parent)
        return fd

    bottom = descend(source, make=True)
    os.symlink(source, "link", dir_fd=bottom)
    os.close(bottom)
    await copy_pass(identity, TreeSender(source), TreeReceiver(target), True)
    bottom = descend(target, make=False)
    assert os.readlink("link", dir_fd=bottom) == str(source)
    os.close(bottom)
    remove_tree(target)
    assert (target.exists(), tree_bytes(target), len(os.listdir(source))) == (False, 0, 1)


def test_tree_bytes_agrees_with_du(source):
    (source / "data").write_bytes(noise(100_000))
    os.link(source / "data", source / "again")
    (source / "loop").symlink_to(".")
    assert tree_bytes(source) == int(subprocess.check_output(["du", "-sB1", source]).split()[0])


async def test_a_rate_is_kept_and_progress_is_reported(identity, source, target):
    (source / "data").write_bytes(noise(MIB))
    reports, started = [], trio.current_time()
    await copy_pass(
        identity, TreeSender(source), TreeReceiver(target), False, rate=MIB, on_progress=lambda *at: reports.append(at)
    )
    assert trio.current_time() - started >= 0.8
    assert len(reports) > 1 and reports == sorted(reports) and reports[-1] == (MIB, MIB)


async def test_a_final_pass_syncs_what_it_changed_and_no_more(identity, source, target, monkeypatch):
    (source / "sub").mkdir()
    for name in "kept", "changed":
        (source / name).write_text(name)
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.append(os.readlink(f"/proc/self/fd/{fd}")), fsync(fd)))
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    assert {os.path.relpath(path, target) for path in synced} == {"..", ".", "sub", "kept", "changed"}
    synced.clear()
    (source / "changed").write_text("anew")
    (source / "sub/new").touch()
    await copy_pass(identity, sender, receiver, True)
    assert {os.path.relpath(path, target) for path in synced} == {"changed", "sub", "sub/new"}


async def test_many_files_are_synced_with_their_filesystem(identity, source, target, monkeypatch):
    for index in range(syncer.MAX_SINGLE_SYNCS + 10):
        (source / str(index)).write_text(str(index))
    at_sync = []
    monkeypatch.setattr(syncer.syscalls, "sync_filesystem", lambda fd: at_sync.append(snapshot(target)))
    await copy_pass(identity, TreeSender(source), TreeReceiver(target), True)
    assert at_sync == [snapshot(source)]
