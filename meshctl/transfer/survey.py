"""The receiver's look over what it has already: a staged copy, and a basis."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path

from xxhash import xxh3_128

from meshctl.transfer.messages import Have
from meshctl.transfer.pieces import data_spans, describe, read_chunks
from meshctl.transfer.proof import stamp
from meshctl.transfer.scan import Record
from meshctl.transfer.tree import Tree

_PIECES_A_MESSAGE_BYTES = 64 << 10


def seal(root: Path, step: Callable[[], None]) -> int | None:
    """Changes if anyone touches the tree. None if it cannot be read."""
    digest = xxh3_128()
    with contextlib.suppress(OSError), Tree(root) as tree:
        for path, status in tree.walk():
            step()
            digest.update(b"%s\0%x\0" % (path, stamp(status)))
        return digest.intdigest()
    return None


def list_staged(tree: Tree, advance: Callable[[int], None]) -> Iterator[Have]:
    """Drops what could not be patched safely."""

    def denied(path: bytes) -> None:
        raise PermissionError(None, "a directory cannot be read")

    for path, status in tree.walk(denied):
        advance(0)
        kind = stat.S_IFMT(status.st_mode)
        if kind == stat.S_IFDIR:
            yield Have(path, kind, False, b"")
        # A write to a file with two names would reach the other one, wherever that is.
        elif kind == stat.S_IFREG and status.st_nlink == 1 and status.st_mode & stat.S_IRUSR:
            yield from _list_file(tree, path, False, advance)
        else:
            parent, name = tree.locate(path)
            os.unlink(name, dir_fd=parent)


def list_basis(tree: Tree, advance: Callable[[int], None]) -> Iterator[Have]:
    """What cannot be read is left out, and comes over the wire."""
    with contextlib.suppress(OSError):
        for path, status in tree.walk():
            advance(0)
            if stat.S_ISREG(status.st_mode) and status.st_size:
                with contextlib.suppress(OSError):
                    yield from _list_file(tree, path, True, advance)


def take_in(listed: Iterable[Have], known: dict[bytes, Record], basis: dict[bytes, bytes]) -> None:
    """Turns such lists into a sender's records."""
    for (path, in_basis, kind), parts in groupby(listed, lambda have: (have.path, have.in_basis, have.kind)):
        pieces = b"".join([have.pieces for have in parts])
        if in_basis:
            basis[path] = pieces
        else:
            known[path] = Record(kind, pieces)
    known[b""] = Record(stat.S_IFDIR)


def _list_file(tree: Tree, path: bytes, in_basis: bool, advance: Callable[[int], None]) -> Iterator[Have]:
    pieces = bytearray()
    fd = tree.open(path)
    try:
        for offset, data in read_chunks(fd, data_spans(fd, os.fstat(fd).st_size)):
            if len(pieces) >= _PIECES_A_MESSAGE_BYTES:
                yield Have(path, stat.S_IFREG, in_basis, bytes(pieces))
                pieces.clear()
            pieces += describe(offset, data)
            advance(len(data))
    finally:
        os.close(fd)
    yield Have(path, stat.S_IFREG, in_basis, bytes(pieces))
