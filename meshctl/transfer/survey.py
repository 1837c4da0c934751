"""The receiver's look over what it has already: a staged copy, and a basis."""

import contextlib
import os
import stat
from collections.abc import Callable

from xxhash import xxh3_128

from meshctl.transfer.line import Line
from meshctl.transfer.messages import Have
from meshctl.transfer.pieces import describe, read_chunks
from meshctl.transfer.proof import stamp
from meshctl.transfer.tree import Tree

_PIECES_A_MESSAGE_BYTES = 64 << 10


def seal(tree: Tree, step: Callable[[], None]) -> int:
    """Changes if anyone touches the tree."""
    digest = xxh3_128()
    for path, status in tree.walk():
        step()
        digest.update(b"%s\0%x\0" % (path, stamp(status)))
    return digest.intdigest()


def list_staged(tree: Tree, line: Line, advance: Callable[[int], None]) -> None:
    """Tell the sender what is staged, and drop what could not be patched safely."""

    def denied(path: bytes) -> None:
        raise PermissionError(None, "a directory cannot be read")

    for path, status in tree.walk(denied):
        advance(0)
        kind = stat.S_IFMT(status.st_mode)
        if kind == stat.S_IFDIR:
            line.put(Have(path, kind, False, b""), len(path))
        # A write to a file with two names would reach the other one, wherever that is.
        elif kind == stat.S_IFREG and status.st_nlink == 1 and status.st_mode & stat.S_IRUSR:
            _list_file(tree, path, False, line, advance)
        else:
            parent, name = tree.locate(path)
            os.unlink(name, dir_fd=parent)


def list_basis(tree: Tree, line: Line, advance: Callable[[int], None]) -> None:
    """What cannot be read is left out, and comes over the wire."""
    with contextlib.suppress(OSError):
        for path, status in tree.walk():
            advance(0)
            if stat.S_ISREG(status.st_mode) and status.st_size:
                with contextlib.suppress(OSError):
                    _list_file(tree, path, True, line, advance)


def _list_file(tree: Tree, path: bytes, in_basis: bool, line: Line, advance: Callable[[int], None]) -> None:
    pieces = bytearray()
    fd = tree.open(path)
    try:
        for offset, data in read_chunks(fd, os.fstat(fd).st_size):
            if len(pieces) >= _PIECES_A_MESSAGE_BYTES:
                line.put(Have(path, stat.S_IFREG, in_basis, bytes(pieces)), len(path) + len(pieces))
                pieces.clear()
            pieces += describe(offset, data)
            advance(len(data))
    finally:
        os.close(fd)
    line.put(Have(path, stat.S_IFREG, in_basis, bytes(pieces)), len(path) + len(pieces))
