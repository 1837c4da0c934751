"""A file's content as pieces: its data, cut at holes and at every multiple of the block size.

A piece is packed as offset, length and hash, and a list of them is their concatenation in file order.
Whatever no piece covers reads as zeros.
"""

import bisect
import errno
import os
import struct
from collections.abc import Iterable, Iterator

from xxhash import xxh3_128_digest

BLOCK_BYTES = 64 << 10
CHUNK_BYTES = 512 << 10
PIECE = struct.Struct(">QI16s")

Span = tuple[int, int]  # of a file: its start, which is that of a block, and its end


def data_spans(fd: int, size: int) -> Iterator[tuple[int, int]]:
    """What lies between the holes. Finding the end of one can take a walk over the whole file."""
    offset = 0
    while offset < size:
        try:
            start = os.lseek(fd, offset, os.SEEK_DATA)
            offset = min(size, os.lseek(fd, start, os.SEEK_HOLE))
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        if start < offset:
            yield start, offset


def read_chunks(
    fd: int, spans: Iterable[tuple[int, int]], chunk_bytes: int = CHUNK_BYTES
) -> Iterator[tuple[int, memoryview]]:
    """With their offsets. A file that shrinks meanwhile ends early."""
    for offset, end in spans:
        while offset < end:
            data = os.pread(fd, min(end - offset, chunk_bytes - offset % BLOCK_BYTES), offset)
            if not data:
                return
            yield offset, memoryview(data)
            offset += len(data)


def clipped(spans: list[tuple[int, int]], start: int, end: int) -> Iterator[tuple[int, int]]:
    """What these spans, which are in order, have between `start` and `end`."""
    for at in range(bisect.bisect_right(spans, start, key=lambda span: span[1]), len(spans)):
        if spans[at][0] >= end:
            return
        yield max(spans[at][0], start), min(spans[at][1], end)


def whole_blocks(spans: Iterable[tuple[int, int]], size: int) -> list[Span]:
    """The blocks below `size` that any of these spans touches, joined where they meet."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        start, end = start - start % BLOCK_BYTES, min(end + -end % BLOCK_BYTES, size)
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined


def within(pieces: bytes, start: int, end: int) -> bytes:
    """Those that begin from `start` on, and before `end`."""
    positions = range(0, len(pieces), PIECE.size)
    first, last = (
        bisect.bisect_left(positions, edge, key=lambda at: PIECE.unpack_from(pieces, at)[0]) for edge in (start, end)
    )
    return pieces[first * PIECE.size : last * PIECE.size]


def cut(offset: int, data: memoryview) -> Iterator[tuple[int, int, bytes]]:
    """The pieces of a chunk: where each starts and ends in the chunk, and its packed form."""
    start, end = 0, BLOCK_BYTES - offset % BLOCK_BYTES
    while start < len(data):
        block = data[start:end]
        yield start, start + len(block), PIECE.pack(offset + start, len(block), xxh3_128_digest(block))
        start, end = end, end + BLOCK_BYTES


def describe(offset: int, data: memoryview) -> bytes:
    return b"".join([piece for _, _, piece in cut(offset, data)])


def span(pieces: bytes) -> tuple[int, int]:
    """The offset and length of a run of adjacent pieces."""
    if not pieces or len(pieces) % PIECE.size:
        raise ValueError("the list of pieces is malformed")
    start = PIECE.unpack_from(pieces)[0]
    last, length, _ = PIECE.unpack_from(pieces, len(pieces) - PIECE.size)
    if not 0 < last + length - start <= CHUNK_BYTES or start >> 63:
        raise ValueError("the list of pieces is malformed")
    return start, last + length - start


class PieceCursor:
    """Answers questions about a list of pieces, asked in file order."""

    def __init__(self, pieces: bytes) -> None:
        self._pieces = pieces
        self._at = 0

    def has(self, offset: int, piece: bytes) -> bool:
        if not self._pieces.startswith(piece, self._at):
            self._skip_to(offset)
            if not self._pieces.startswith(piece, self._at):
                return False
        self._at += PIECE.size
        return True

    def overlaps(self, start: int, end: int) -> bool:
        following = self._skip_to(start)
        return following is not None and following < end

    def _skip_to(self, offset: int) -> int | None:
        """Pass the pieces that end by `offset`, and give the start of the next."""
        while self._at < len(self._pieces):
            start, length, _ = PIECE.unpack_from(self._pieces, self._at)
            if start + length > offset:
                return int(start)
            self._at += PIECE.size
        return None
