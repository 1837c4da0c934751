"""Changes that size and modification time do not show."""

import mmap
import os
import subprocess
import sys
import time

import pytest

from meshctl.transfer import delta, proof
from meshctl.transfer.receiver import TreeReceiver
from meshctl.transfer.sender import TreeSender
from tests.support.trees import copy_pass, snapshot

MMAP_WRITER = """
import itertools, mmap, sys, time
with open(sys.argv[1], "r+b") as file:
    memory = mmap.mmap(file.fileno(), 0)
for count in itertools.count(1):
    at = count % 16 * 65536
    memory[at : at + 8] = count.to_bytes(8)
    if count == 16:
        print(flush=True)
    time.sleep(0.0005)
"""


@pytest.fixture(params=["disk", "tmpfs"])
def anywhere(request):
    return request.getfixturevalue("source" if request.param == "disk" else "small_disk")


@pytest.fixture
def files_read(source, monkeypatch):
    fd = os.open(source, os.O_RDONLY)
    trusted = proof.Prover().trusts(fd, os.fstat(fd))
    os.close(fd)
    if not trusted:
        pytest.skip("nothing can be proved unchanged on this filesystem")
    names, read_chunks = [], delta.read_chunks

    def noting(fd, *rest):
        names.append(os.path.basename(os.readlink(f"/proc/self/fd/{fd}")))
        return read_chunks(fd, *rest)

    monkeypatch.setattr(delta, "read_chunks", noting)
    return names


async def test_only_a_file_that_had_settled_is_not_read_again(identity, source, target, files_read, monkeypatch):
    (source / "old").write_text("old")
    time.sleep(0.02)  # noqa: ASYNC251
    (source / "young").write_text("young")
    now_ns = (source / "young").stat().st_ctime_ns + proof.SETTLE_NS
    monkeypatch.setattr(time, "time_ns", lambda: now_ns)
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    await copy_pass(identity, sender, receiver, True)
    assert files_read == ["old", "young", "young"]


async def test_a_second_pass_lets_much_new_data_settle(identity, source, target, files_read):
    (source / "large").write_bytes(b"x" * (9 << 20))
    sender, receiver = TreeSender(source), TreeReceiver(target)
    for _ in range(2):
        await copy_pass(identity, sender, receiver, False)
    files_read.clear()
    await copy_pass(identity, sender, receiver, True)
    assert files_read == []


async def test_a_write_to_an_already_dirty_mapped_page_arrives(identity, anywhere, target, settle):
    (anywhere / "mapped").write_bytes(bytes(8192))
    sender, receiver = TreeSender(anywhere), TreeReceiver(target)
    with (anywhere / "mapped").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = 1
        settle()
        await copy_pass(identity, sender, receiver, False)
        memory[0] = 2
    await copy_pass(identity, sender, receiver, True)
    assert (target / "mapped").read_bytes()[0] == 2


async def test_a_killed_mmap_writer_loses_nothing(identity, anywhere, target, settle):
    (anywhere / "mapped").write_bytes(bytes(1 << 20))
    sender, receiver = TreeSender(anywhere), TreeReceiver(target)
    command = [sys.executable, "-c", MMAP_WRITER, anywhere / "mapped"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:  # noqa: ASYNC220
        try:
            assert writer.stdout.readline()
            for _ in range(3):
                settle()
                await copy_pass(identity, sender, receiver, False)
        finally:
            writer.kill()
    await copy_pass(identity, sender, receiver, True)
    assert snapshot(target) == snapshot(anywhere)


@pytest.mark.parametrize("how", ["time set back", "renamed over", "directory swapped"])
async def test_a_change_behind_the_same_size_and_time_arrives(identity, source, target, settle, how):
    for name in "ab":
        (source / name).mkdir()
        (source / name / "file").write_text(name)
        os.utime(source / name / "file", ns=(5, 5))
    settle()
    sender, receiver = TreeSender(source), TreeReceiver(target)
    await copy_pass(identity, sender, receiver, False)
    if how == "time set back":
        (source / "a/file").write_text("b")
        os.utime(source / "a/file", ns=(5, 5))
    elif how == "renamed over":
        (source / "b/file").rename(source / "a/file")
    else:
        (source / "a").rename(source / "c")
        (source / "b").rename(source / "a")
    await copy_pass(identity, sender, receiver, True)
    assert (target / "a/file").read_text() == "b"
    assert snapshot(target) == snapshot(source)
