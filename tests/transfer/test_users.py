"""Each side in a process of its own, as an ordinary user."""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.support.trees import set_xattr, snapshot

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to change user")

SIDE = """
import encodings.idna, os, sys, pathlib, trio
from meshctl.model.errors import MeshError
from meshctl.peer import channel
from meshctl.peer import identity
from meshctl.transfer import receiver
from meshctl.transfer import sender
from meshctl.transfer import tree

async def send(me, root):
    async def handle(peer):
        side = sender.TreeSender(root)
        for final in False, False, True:
            await side.send_pass(peer, final)
            input()
    listener = await channel.listen("127.0.0.1", 0)
    print(listener.port, flush=True)
    await channel.serve(listener, me, handle)

async def receive(me, root):
    async with channel.dial(f"127.0.0.1:{input()}", me.fingerprint) as peer:
        side = receiver.TreeReceiver(root)
        for final in False, False, True:
            await side.receive_pass(peer, final)
            print("passed", flush=True)
    input()
    tree.remove_tree(root)

me, uid = identity.load_identity(pathlib.Path("identity")), int(sys.argv[2])
os.setgroups([]), os.setgid(uid), os.setuid(uid)
try:
    trio.run(send if sys.argv[1] == "source" else receive, me, pathlib.Path(sys.argv[1]))
except MeshError as error:
    print(type(error).__name__, error, flush=True)
"""


@contextlib.contextmanager
def sides(directory, sender_uid, receiver_uid):
    directory.chmod(0o777)
    options = {"cwd": directory, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        subprocess.Popen([sys.executable, "-c", SIDE, "source", str(sender_uid)], **options) as sender,
        subprocess.Popen([sys.executable, "-c", SIDE, "target", str(receiver_uid)], **options) as receiver,
    ):
        try:
            receiver.stdin.write(sender.stdout.readline())
            yield sender, receiver
        finally:
            sender.kill()
            receiver.kill()


def give(root, uid):
    for path in [root, *root.rglob("*")]:
        os.lchown(path, uid, uid)


def test_read_only_files_pass_between_two_users(source, target):
    (source / "locked").mkdir()
    (source / "locked/file").write_text("0")
    (source / "locked/file").chmod(0o400)
    (source / "locked").chmod(0o500)
    source.chmod(0o500)
    give(source, 1111)
    with sides(source.parent, 1111, 2222) as (sender, receiver):
        for step in "12":
            assert receiver.stdout.readline() == "passed\n"
            (source / "locked/file").write_text(step)
            set_xattr(source / "locked/file", "user.step", step.encode())
            (source / "locked" / step).touch()
            give(source, 1111)
            sender.stdin.write("\n")
        assert receiver.stdout.readline() == "passed\n"
        give(source, 2222)
        assert snapshot(target) == snapshot(source)
        receiver.stdin.write("\n")
        assert receiver.wait(30) == 0 and not target.exists()


def test_an_owner_that_cannot_be_reproduced_is_refused(source, target):
    (source / "file").write_text("root's")
    with sides(source.parent, 0, 2222) as (_, receiver):
        assert receiver.stdout.readline().startswith("CannotReceive the target's agent (uid 2222) cannot give files")
    assert os.listdir(target) == []


def test_what_the_source_may_not_read_is_refused(source, target):
    (source / "file").touch(0o200)
    (source / "shut").mkdir(0o300)
    give(source, 1111)
    with sides(source.parent, 1111, 2222) as (_, receiver):
        assert receiver.stdout.readline() == "CannotReceive the source's agent may not read file, shut\n"
