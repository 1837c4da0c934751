"""Random trees under random change, with passes that are cut, and ends that forget."""

import contextlib
import os
import random
import shutil

import pytest

from meshctl.base import syscalls
from meshctl.peer.wire import PeerError
from meshctl.transfer import narrowing
from meshctl.transfer import snapshot as snapshots
from meshctl.transfer.outbox import Outbox
from meshctl.transfer.pieces import BLOCK_BYTES
from meshctl.transfer.receiver import TreeReceiver
from meshctl.transfer.sender import TreeSender
from tests.support.trees import copy_pass, snapshot, sync, try_pass

NAMES = [b"a", b"b", b"a.b", b"\xfe"]
SIZES = [0, 1, 4096, 5000, BLOCK_BYTES - 1, BLOCK_BYTES, 3 * BLOCK_BYTES + 7, 9 * BLOCK_BYTES]


class Program:
    """Changes a tree at random. Few names, so that they collide; its symlinks all dangle."""

    def __init__(self, root, rng):
        self.root, self.rng = os.fsencode(root), rng

    def change(self, times):
        steps = [self.write] * 4 + [self.mkdir, self.link, self.rename] * 2
        steps += [self.truncate, self.punch, self.remove, self.symlink, self.attributes, self.pipe]
        for _ in range(times):
            with contextlib.suppress(OSError):
                self.rng.choice(steps)(self.path())

    def path(self):
        path = os.path.join(self.root, self.rng.choice(NAMES))
        while os.path.isdir(path) and self.rng.random() < 0.75:
            path = os.path.join(path, self.rng.choice(NAMES))
        return path

    @contextlib.contextmanager
    def opened(self, path):
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)
        try:
            yield fd
        finally:
            os.close(fd)

    def write(self, path):
        with self.opened(path) as fd:
            before = os.fstat(fd)
            os.pwrite(fd, self.rng.randbytes(self.rng.choice(SIZES)), self.rng.choice(SIZES))
            if self.rng.random() < 0.5:
                os.utime(fd, ns=(before.st_atime_ns, before.st_mtime_ns))

    def truncate(self, path):
        os.truncate(path, self.rng.choice(SIZES))

    def punch(self, path):
        with self.opened(path) as fd:
            syscalls.punch_hole(fd, self.rng.choice(SIZES), self.rng.choice(SIZES))

    def remove(self, path):
        (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)

    def vacated(self, path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return path

    def mkdir(self, path):
        os.mkdir(self.vacated(path))

    def pipe(self, path):
        os.mkfifo(self.vacated(path))

    def symlink(self, path):
        os.symlink(b"missing/%d" % self.rng.randrange(3), self.vacated(path))

    def link(self, path):
        os.link(self.path(), self.vacated(path), follow_symlinks=False)

    def rename(self, path):
        os.rename(path, self.path())

    def attributes(self, path):
        if os.geteuid() == 0:
            os.lchown(path, self.rng.randrange(3), self.rng.randrange(3))
        os.utime(path, ns=(0, self.rng.randrange(10**18)), follow_symlinks=False)
        os.chmod(path, self.rng.choice([0o700, 0o2755, 0o4711] + [0o500] * (os.geteuid() == 0)))
        os.setxattr(path, b"user." + self.rng.choice(NAMES), self.rng.randbytes(3))
        os.removexattr(path, b"user." + self.rng.choice(NAMES))


@contextlib.contextmanager
def meddling(monkeypatch, program, cut_chance):
    """The program runs between the sender's steps, and the pass may be cut at any of them."""
    step = Outbox.step

    def meddle(outbox):
        program.change(program.rng.random() < 0.3)
        if program.rng.random() < cut_chance:
            outbox._line.flush()
            raise PeerError("cut")
        step(outbox)

    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "step", meddle)
        yield


@pytest.mark.parametrize("seed", range(int(os.environ.get("MESHCTL_TREE_SEEDS", 30))))
async def test_the_final_pass_leaves_an_identical_tree(identity, source, target, settle, monkeypatch, seed):
    rng = random.Random(seed)
    program, basis = Program(source, rng), source.with_name("basis")
    program.change(60)
    if rng.random() < 0.5:
        await copy_pass(identity, TreeSender(source), TreeReceiver(basis), True)
    kept = basis.exists() and snapshot(basis)
    if rng.random() < 0.3:
        target.mkdir()
        Program(target, rng).change(40)

    sender, receiver = TreeSender(source), TreeReceiver(target, basis)
    for _ in range(rng.randrange(5)):
        program.change(rng.randrange(15))
        if rng.random() < 0.7:
            settle()
        cut_chance = rng.choice([0, 0, 0, 0.03])
        with meddling(monkeypatch, program, cut_chance):
            sent, _ = await try_pass(identity, sender, receiver, False)
        assert sent is None or str(sent) == "cut"
        sender = TreeSender(source) if rng.random() < 0.1 else sender
        receiver = TreeReceiver(target, basis) if rng.random() < 0.1 else receiver
    for _ in range(rng.choice([1, 1, 2])):
        program.change(rng.randrange(15))
        await copy_pass(identity, sender, receiver, True)
        assert snapshot(target) == snapshot(source)
    assert kept == (basis.exists() and snapshot(basis))


async def follow_at_random(identity, source, target, settle, seed):
    rng = random.Random(seed)
    program, mirror = Program(source, rng), target.with_name("mirror")
    program.change(60)
    sender, receiver = TreeSender(source), TreeReceiver(target)
    for _ in range(8):
        if rng.random() < 0.6:
            settle()
        if await sender.distance() != "unchanged":
            then = snapshot(source)
            await sync(identity, sender, receiver, lambda: program.change(rng.choice([0, 0, 5])))
            await receiver.mirror_to(mirror)
        else:
            then = snapshot(source)
        assert snapshot(target) == snapshot(mirror) == then
        program.change(rng.choice([0, 0, 3, 15]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MESHCTL_TREE_SEEDS", 12))))
async def test_each_snapshot_and_its_mirror_are_the_tree_as_it_was(identity, source, target, settle, monkeypatch, seed):
    if seed % 2:
        for name, value in (("LEAST_BYTES", 1), ("SLICE_BYTES", 2 * BLOCK_BYTES), ("_BUFFER_BYTES", BLOCK_BYTES)):
            monkeypatch.setattr(narrowing, name, value)
        monkeypatch.setattr(snapshots, "IN_MEMORY_BYTES", BLOCK_BYTES)
    await follow_at_random(identity, source, target, settle, seed)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MESHCTL_TREE_SEEDS", 3))))
async def test_the_same_holds_with_reflinks(identity, cloned, target, settle, seed):
    await follow_at_random(identity, cloned, target, settle, seed)
