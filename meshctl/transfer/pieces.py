"""A file's content as pieces: its data, cut at holes and at every multiple of the block size.

A piece is packed as offset, length and hash, and a list of them is their concatenation in file order.
Whatever no piece covers reads as zeros.
"""

import errno
import os
import struct
from collections.abc import Iterator

from xxhash import xxh3_128_digest

BLOCK_BYTES = 64 << 10
CHUNK_BYTES = 512 << 10
PIECE = struct.Struct(">QI16s")


def read_chunks(fd: int, size: int, chunk_bytes: int = CHUNK_BYTES) -> Iterator[tuple[int, memoryview]]:
    """The data below `size`, with its offsets. A file that shrinks meanwhile ends early."""
    offset = 0
    while offset < size:
        try:
            offset = os.lseek(fd, offset, os.SEEK_DATA)
            end = min(size, os.lseek(fd, offset, os.SEEK_HOLE))
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        while offset < end:
            data = os.pread(fd, min(end - offset, chunk_bytes - offset % BLOCK_BYTES), offset)
            if not data:
                return
            yield offset, memoryview(data)
            offset += len(data)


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
