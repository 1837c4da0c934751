"""Reads one file, and sends the pieces that the receiver lacks."""

import enum
import itertools
from collections.abc import Callable, Iterable, Iterator

from meshctl.transfer.attributes import xattr_bytes
from meshctl.transfer.messages import Attributes, CloseFile, OpenFile, Punch, Reuse
from meshctl.transfer.outbox import Destination
from meshctl.transfer.pieces import BLOCK_BYTES, PieceCursor, Span, clipped, cut, data_spans, read_chunks, within

# Given where a file has data, names in order the spans outside which it is as the receiver has it.
Narrow = Callable[[list[tuple[int, int]]], Iterable[Span]]


class _Source(enum.Enum):
    STAGED = enum.auto()
    BASIS = enum.auto()
    WIRE = enum.auto()


class FileDelta:
    """`staged` is None if the receiver has no such file. It hears nothing of a file that does not differ."""

    def __init__(self, outbox: Destination, path: bytes, staged: bytes | None, basis: bytes) -> None:
        self._outbox = outbox
        self._opening = OpenFile(path, fresh=staged is None)
        self._old = staged or b""
        self._staged, self._basis = PieceCursor(self._old), PieceCursor(basis)
        self._comparing = bool(staged or basis)
        self.opened = False

    def send_content(self, fd: int, size: int, narrow: Narrow | None = None) -> bytes:
        """Gives the pieces that the receiver will then hold."""
        pieces, done, spans = bytearray(), 0, list(data_spans(fd, size))
        for start, end in narrow(spans) if narrow else [(0, size)]:
            pieces += within(self._old, done, start) if start > done else b""
            pieces += self._send_span(fd, clipped(spans, start, end), start, end, size)
            done = end
        return bytes(pieces + within(self._old, done, size) if done < size else pieces)

    def _send_span(self, fd: int, data_in_it: Iterable[tuple[int, int]], position: int, end: int, size: int) -> bytes:
        pieces = bytearray()
        for offset, data in read_chunks(fd, data_in_it, self._outbox.chunk_bytes):
            self._clear(position, offset)
            pieces += self._send_chunk(offset, data)
            position = offset + len(data)
            self._outbox.read_bytes += len(data)
            self._outbox.step()
        if position < end:
            self._clear(position, end if end < size else size + BLOCK_BYTES)  # To free a last partial block too.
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
