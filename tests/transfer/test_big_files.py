"""What a pass reads and sends of a large file that is written to, renamed or linked."""

import mmap
import os
import random

import pytest

from meshctl.transfer import clones
from meshctl.transfer import snapshot as snapshots
from meshctl.transfer.pieces import BLOCK_BYTES
from meshctl.transfer.receiver import TreeReceiver
from meshctl.transfer.sender import TreeSender
from meshctl.transfer.tree import Tree
from tests.support.mesh import wait_for
from tests.support.trees import copy_pass, snapshot, sync

MIB = 1 << 20


def scatter(path, count):
    with open(path, "r+b") as file:
        for block in random.Random(count).sample(range(path.stat().st_size // BLOCK_BYTES), count):
            os.pwrite(file.fileno(), os.urandom(8), block * BLOCK_BYTES + 100)


@pytest.fixture
def bytes_read(monkeypatch):
    """From files under a directory, or clones of them."""
    sizes = []

    def counting(read, size_of):
        def counted(fd, *rest):
            sizes.append((os.fstat(fd).st_dev, size_of(result := read(fd, *rest))))
            return result

        return counted

    monkeypatch.setattr(os, "pread", counting(os.pread, len))
    monkeypatch.setattr(os, "preadv", counting(os.preadv, int))

    def since_last_asked(directory):
        total = sum(size for device, size in sizes if device == directory.stat().st_dev)
        sizes.clear()
        return total

    return since_last_asked


async def test_only_the_blocks_that_were_written_are_sent(identity, source, target):
    (source / "data").write_bytes(os.urandom(24 * MIB + 5))
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    scatter(source / "data", 20)
    assert (await copy_pass(identity, sender, receiver, True)).bytes_sent == 20 * BLOCK_BYTES
    assert snapshot(target) == snapshot(source)


def rotate(root):
    (root / "a").rename(root / "old")
    (root / "a").write_bytes(b"new")


def swap(root):
    for name, to in (("a", "spare"), ("dir/b", "a"), ("spare", "dir/b")):
        (root / name).rename(root / to)


def relink(root):
    os.link(root / "a", root / "z")
    (root / "a").unlink()


def become_a_directory(root):
    (root / "a").rename(root / "spare")
    (root / "a").mkdir()
    (root / "spare").rename(root / "a" / "a")


@pytest.mark.parametrize(
    "change",
    [
        *(rotate, swap, relink, become_a_directory),
        pytest.param(lambda root: (root / "dir").rename(root / "other"), id="directory"),
        pytest.param(lambda root: os.link(root / "dir/b", root / "0"), id="earlier name"),
    ],
)
async def test_a_file_under_another_name_is_not_sent_again(identity, source, target, change):
    (source / "dir").mkdir()
    for name in ("a", "dir/b"):
        (source / name).write_bytes(os.urandom(MIB))
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    change(source)
    assert (await copy_pass(identity, sender, receiver, True)).bytes_sent <= len(b"new")
    assert snapshot(target) == snapshot(source)


async def test_with_reflinks_only_changed_extents_are_read(identity, cloned, reflinks, target, bytes_read):
    (cloned / "data").write_bytes(os.urandom(32 * MIB))
    sender, receiver = TreeSender(cloned), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    scatter(cloned / "data", 5)
    bytes_read(cloned)
    assert (await copy_pass(identity, sender, receiver, True)).bytes_sent == 5 * BLOCK_BYTES
    assert bytes_read(cloned) < 8 * MIB
    assert snapshot(target) == snapshot(cloned)


async def test_writes_through_a_mapping_and_to_compressed_data_are_found(identity, cloned, target):
    (cloned / "data").write_bytes(b"text" * MIB)
    sender, receiver = TreeSender(cloned), TreeReceiver(target)
    with (cloned / "data").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for turn in range(4):
            mapped[5 * BLOCK_BYTES], mapped[turn] = turn, turn
            then = snapshot(cloned)
            await sync(identity, sender, receiver, lambda: mapped.write(b"later"))
            assert snapshot(target) == then


async def test_with_reflinks_a_snapshot_reads_nothing_while_the_program_waits(identity, cloned, target, bytes_read):
    earlier = clones._open.copy()
    (cloned / "data").write_bytes(os.urandom(4 * MIB))
    sender, receiver = TreeSender(cloned), TreeReceiver(target)
    await sync(identity, sender, receiver)
    scatter(cloned / "data", 5)
    bytes_read(cloned)
    await sender.take_snapshot()
    assert bytes_read(cloned) == 0
    taken = clones._open - earlier
    assert taken
    sender.drop_snapshot()
    wait_for(lambda: not taken)  # the thread that took it lets go a moment later


def test_no_clone_takes_space_that_the_program_may_need(cloned):
    (cloned / "data").write_bytes(os.urandom(8 * MIB))
    with Tree(cloned) as tree, (cloned / "data").open("rb") as file:
        cloner, data = clones.Cloner(tree.root), file.fileno()
        assert cloner.clone(data, 8 * MIB)
        cloner.tree_bytes = os.fstatvfs(data).f_blocks * os.fstatvfs(data).f_frsize // 2
        assert cloner.clone(data, 8 * MIB) is None


async def test_a_tree_at_rest_comes_to_need_no_snapshot(identity, source, target, settle):
    (source / "data").write_text("1")
    sender, receiver = TreeSender(source), TreeReceiver(target)
    for _ in range(2):
        assert await sender.distance() != "unchanged"
        settle()
        await sync(identity, sender, receiver)
        assert await sender.distance() == "unchanged"
        (source / "data").write_text("2")


async def test_a_snapshot_does_not_fill_the_programs_disk(identity, small_disk, target, monkeypatch):
    monkeypatch.setattr(snapshots, "IN_MEMORY_BYTES", 0)
    (source := small_disk / "state").mkdir()
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await sync(identity, sender, receiver)
    (source / "data").write_bytes(os.urandom(2 * MIB))
    with pytest.raises(Exception, match="too little free disk"):
        await sender.take_snapshot()
