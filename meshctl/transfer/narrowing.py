"""Finding the few blocks of a large file that differ from the receiver's, faster than the delta reads it."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count, repeat

from xxhash import xxh3_128_digest

from meshctl.transfer.clones import Clone
from meshctl.transfer.delta import Narrow
from meshctl.transfer.outbox import Destination
from meshctl.transfer.pieces import BLOCK_BYTES, PIECE, Span, clipped, cut, whole_blocks, within
from meshctl.transfer.scan import Record

LEAST_BYTES = 4 << 20
SLICE_BYTES = 8 << 20
_BUFFER_BYTES = 1 << 20


def narrowing(
    fd: int, size: int, old: Record | None, clone: Clone | None, outbox: Destination, hurried: bool
) -> Narrow | None:
    """It takes all cores only if it is `hurried`, as when the program is waiting."""
    if old is None or not old.pieces or size < LEAST_BYTES:
        return None
    suspects = [(0, size)]
    with contextlib.suppress(OSError):
        suspects = clone.changed_since(old.clone) if clone and old.clone else suspects
    slices = [(at, min(at + SLICE_BYTES, end)) for start, end in suspects for at in range(start, end, SLICE_BYTES)]
    # The delta hashes what it is given, so short spans go straight to it.
    if sum(end - start for start, end in slices) < max(LEAST_BYTES, len(slices) * _BUFFER_BYTES):
        return lambda _: suspects
    cores = len(os.sched_getaffinity(0)) if hurried else 1

    def narrow(data: list[tuple[int, int]]) -> Iterator[Span]:
        for (start, end), differing in _in_order(partial(_compare, fd, data, old.pieces, _Reader()), slices, cores):
            outbox.read_bytes += end - start - sum(last - first for first, last in differing)
            outbox.step()
            yield from differing

    return narrow


def _in_order(
    work: Callable[[Span], list[Span]], slices: Iterable[Span], cores: int
) -> Iterator[tuple[Span, list[Span]]]:
    """Only a few run ahead, and none outlasts the iterator: the file is closed after it."""
    if cores == 1:
        yield from ((each, work(each)) for each in slices)
        return
    ahead: deque[tuple[Span, Future[list[Span]]]] = deque()
    with ThreadPoolExecutor(cores, "hash") as pool:
        for each in slices:
            ahead.append((each, pool.submit(work, each)))
            if len(ahead) > 4 * cores:
                yield ahead[0][0], ahead.popleft()[1].result()
        yield from ((each, future.result()) for each, future in ahead)


def _compare(fd: int, data: list[tuple[int, int]], pieces: bytes, reader: "_Reader", span: Span) -> list[Span]:
    found, known = reader.pieces_of(fd, clipped(data, *span)), within(pieces, *span)
    if b"".join(found) == known:
        return []
    differing = set(found) ^ {known[at : at + PIECE.size] for at in range(0, len(known), PIECE.size)}
    return whole_blocks(((start, start + 1) for start, _, _ in map(PIECE.unpack, differing)), span[1])


class _Reader(threading.local):
    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._blocks = [self._buffer[at : at + BLOCK_BYTES] for at in range(0, _BUFFER_BYTES, BLOCK_BYTES)]

    def pieces_of(self, fd: int, spans: Iterable[tuple[int, int]]) -> list[bytes]:
        """Python runs on one core at a time, so as little of it as can be is run for each block."""
        found: list[bytes] = []
        for offset, end in spans:
            while offset < end:
                wanted = min(end - offset, _BUFFER_BYTES - offset % BLOCK_BYTES)
                if not (got := os.preadv(fd, [self._buffer[:wanted]], offset)):
                    return found
                if got == _BUFFER_BYTES:
                    hashes = map(xxh3_128_digest, self._blocks)
                    found += map(PIECE.pack, count(offset, BLOCK_BYTES), repeat(BLOCK_BYTES), hashes)
                else:
                    found += (piece for _, _, piece in cut(offset, self._buffer[:got]))
                offset += got
        return found
