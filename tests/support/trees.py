"""Compares trees, and joins two ends of a copy over real TLS on loopback."""

import contextlib
import errno
import hashlib
import os
import stat

import trio

from meshctl.base.tasks import alongside
from meshctl.model.errors import MeshError
from meshctl.peer.channel import dial, listen, serve


def snapshot(root, owners=True):
    """All that a copy must keep, read with none of the copier's code."""
    found, names = {}, {}
    pending = [b"."]
    while pending:
        name = pending.pop()
        path = os.path.join(os.fsencode(root), name)
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            content = None
            pending += [name + b"/" + child for child in sorted(os.listdir(path))]
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = status.st_size, hashlib.file_digest(file, "sha1").hexdigest()
        else:
            continue
        found[name] = {
            "content": content,
            "mode": oct(status.st_mode),
            "owner": owners and (status.st_uid, status.st_gid),
            "mtime": status.st_mtime_ns,
            "xattrs": {
                key: os.getxattr(path, key, follow_symlinks=False) for key in os.listxattr(path, follow_symlinks=False)
            },
            "first name": names.setdefault(status.st_ino, name),
        }
    return found


def set_xattr(path, name, value):
    """Where the filesystem has them."""
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise


@contextlib.asynccontextmanager
async def serving(identity, handle):
    """Gives the address."""
    listener = await listen("127.0.0.1", 0)
    async with alongside(lambda: serve(listener, identity, handle)):
        yield f"127.0.0.1:{listener.port}"


@contextlib.asynccontextmanager
async def connected(identity):
    """Gives the serving end and the calling end of one channel."""
    accepted, arrivals = trio.open_memory_channel(1)

    async def hold(channel):
        await accepted.send(channel)
        await trio.sleep_forever()

    async with serving(identity, hold) as address, dial(address, identity.fingerprint) as calling:
        yield await arrivals.receive(), calling


async def both(*calls):
    """Runs the calls together, and gives each one's result or MeshError."""
    results = [None] * len(calls)

    async def run(index):
        try:
            results[index] = await calls[index]
        except MeshError as error:
            results[index] = error

    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            for index in range(len(calls)):
                nursery.start_soon(run, index)
    return results


async def try_pass(identity, sender, receiver, final, rate=0, on_progress=None):
    async with connected(identity) as (source, target):
        return await both(sender.send_pass(source, final, rate), receiver.receive_pass(target, final, on_progress))


async def copy_pass(identity, sender, receiver, final, **options):
    sent, received = await try_pass(identity, sender, receiver, final, **options)
    assert sent is None and not isinstance(received, MeshError), (sent, received)
    return received


async def sync(identity, sender, receiver, meanwhile=lambda: None):
    """As a holder does it. `meanwhile` is the program, which runs on after the snapshot. Gives the bytes sent."""
    async with connected(identity) as (source, target):
        results = []
        if await sender.distance() == "far":
            before = sender.send_pass(source, False, before_snapshot=True)
            results += await both(before, receiver.receive_pass(target, False))
        await sender.take_snapshot()
        meanwhile()
        results += await both(sender.send_snapshot(source), receiver.receive_snapshot(target))
    assert not any(isinstance(each, MeshError) for each in results), results
    return sum(each.bytes_sent for each in results if each)
