"""A member asks for the manifest of a bundle, and then for the files that it lacks. A client or a member answers."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import trio

from meshctl.model.bundles import MAX_MANIFEST_BYTES, Item, Manifest, digest_of, read_manifest
from meshctl.model.frozen import Frozen
from meshctl.transfer.bundles.bundle_dir import BundleDir
from meshctl.transfer.bundles.reading import CHUNK_BYTES, Differs
from meshctl.transfer.peers import Connection

# So much is asked for and synced at a time, and so at most this much of an upload that is cut is sent again.
_BATCH_FILES, _BATCH_BYTES = 2000, 32 << 20
# The other end may be fetching from a third, or syncing. One that has died falls silent.
_PATIENCE_S = 86400.0

_in_thread = trio.to_thread.run_sync


class Want(Frozen, frozen=True, tag=True):
    digests: tuple[bytes, ...]  # of files, or of the manifest


class Kept(Frozen, frozen=True, tag=True):
    """The bundle is whole and durable."""


class Parts(Frozen, frozen=True):
    parts: list[bytes]  # an empty one ends a file


async def give(
    channel: Connection, bundle: str, manifest: Callable[[], bytes], chunks: Callable[[bytes], Iterator[bytes]]
) -> int:
    """Returns how many bytes were sent."""

    def parts_of(digests: Iterable[bytes]) -> Iterator[bytes]:
        for digest in digests:
            yield from _cut(manifest()) if digest == digest_of(bundle) else chunks(digest)
            yield b""

    sent = 0
    while isinstance(want := await channel.receive(Want | Kept, _PATIENCE_S), Want):
        parts = parts_of(want.digests)
        while message := await _in_thread(_one_message, parts):
            await channel.send(Parts(message))
            sent += sum(map(len, message))
    return sent


def _cut(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def _one_message(parts: Iterator[bytes]) -> list[bytes]:
    message, size = [], 0
    for part in parts:
        message.append(part)
        if (size := size + len(part) + 8) > CHUNK_BYTES * 3 // 4:
            break
    return message


async def take(
    channel: Connection, bundle: str, bundles: BundleDir, on_progress: Callable[[], None], rate: int = 0
) -> Manifest:
    """`rate` is in bytes a second. The caller says `Kept`."""
    data = await _in_thread(bundles.manifest_data, bundle) or await _take_manifest(channel, bundle)
    manifest = await _in_thread(read_manifest, data)
    for batch in _batches(await _in_thread(bundles.lacking, manifest)):
        arrival = await _in_thread(bundles.arrival, batch)
        try:
            await channel.send(Want(tuple(item.content for item in batch)))
            while not arrival.is_complete:
                parts = (await channel.receive(Parts)).parts
                await _in_thread(arrival.write, parts)
                await trio.sleep(sum(map(len, parts)) / rate if rate else 0)
                on_progress()
            await _in_thread(arrival.commit)
        finally:
            with trio.CancelScope(shield=True):
                await _in_thread(arrival.close)
    await _in_thread(partial(bundles.keep, bundle, data))
    return manifest


async def _take_manifest(channel: Connection, bundle: str) -> bytes:
    await channel.send(Want((digest_of(bundle),)))
    data, has_ended = bytearray(), False
    while not has_ended and len(data) <= MAX_MANIFEST_BYTES:
        parts = (await channel.receive(Parts)).parts
        data += b"".join(parts)
        has_ended = not all(parts)
    if hashlib.sha256(data).digest() != digest_of(bundle):
        raise Differs("the list of the bundle's files does not match its digest")
    return bytes(data)


def _batches(items: list[Item]) -> Iterator[list[Item]]:
    batch, size = list[Item](), 0
    for item in items:
        batch.append(item)
        if (size := size + item.size) >= _BATCH_BYTES or len(batch) == _BATCH_FILES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
