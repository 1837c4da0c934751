"""Reads one file, and sends the pieces that the receiver lacks."""

import enum
import itertools
from collections.abc import Iterator

from meshctl.transfer.attributes import xattr_bytes
from meshctl.transfer.messages import Attributes, CloseFile, OpenFile, Punch, Reuse
from meshctl.transfer.outbox import Outbox
from meshctl.transfer.pieces import BLOCK_BYTES, PieceCursor, cut, read_chunks


class _Source(enum.Enum):
    STAGED = enum.auto()
    BASIS = enum.auto()
    WIRE = enum.auto()


class FileDelta:
    """`staged` is None if the receiver has no such file. It hears nothing of a file that does not differ."""

    def __init__(self, outbox: Outbox, path: bytes, staged: bytes | None, basis: bytes) -> None:
        self._outbox = outbox
        self._opening = OpenFile(path, fresh=staged is None)
        self._staged, self._basis = PieceCursor(staged or b""), PieceCursor(basis)
        self._comparing = bool(staged or basis)
        self.opened = False

    def send_content(self, fd: int, size: int) -> bytes:
        """Gives the pieces that the receiver will then hold."""
        pieces, position = bytearray(), 0
        for offset, data in read_chunks(fd, size, self._outbox.chunk_bytes):
            self._clear(position, offset)
            pieces += self._send_chunk(offset, data)
            position = offset + len(data)
            self._outbox.read_bytes += len(data)
            self._outbox.step()
        if position < size:
            self._clear(position, size + BLOCK_BYTES)  # Past the end, to free a last partial block too.
        return bytes(pieces)

    def close(self, size: int, attributes: Attributes) -> None:
        self._open()
        self._outbox.put(CloseFile(size, attributes), xattr_bytes(attributes))

    def _open(self) -> None:
        if not self.opened:
            self.opened = True
            self._outbox.put(self._opening, len(self._opening.path))

    def _clear(self, start: int, end: int) -> None:
        if start < end and self._staged.overlaps(start, end):
            self._open()
            self._outbox.put(Punch(start, end))

    def _send_chunk(self, offset: int, data: memoryview) -> bytes:
        described = b""
        for source, run in self._runs(offset, data):
            pieces = b"".join([piece for _, _, piece in run])
            described += pieces
            if source is _Source.WIRE:
                self._open()
                self._outbox.write(pieces, data[run[0][0] : run[-1][1]])
            elif source is _Source.BASIS:
                self._open()
                self._outbox.put(Reuse(pieces), len(pieces))
        return described

    def _runs(self, offset: int, data: memoryview) -> Iterator[tuple[_Source, list[tuple[int, int, bytes]]]]:
        if not self._comparing:
            yield _Source.WIRE, list(cut(offset, data))
            return
        for source, run in itertools.groupby(cut(offset, data), lambda each: self._source(offset + each[0], each[2])):
            yield source, list(run)

    def _source(self, offset: int, piece: bytes) -> _Source:
        if self._staged.has(offset, piece):
            return _Source.STAGED
        return _Source.BASIS if self._basis.has(offset, piece) else _Source.WIRE
