"""Turns a scan into the changes that make the receiver's tree the same, and records what it then holds."""

import errno
import os
import secrets
import stat
from collections.abc import Callable

from meshctl.model.errors import MeshError
from meshctl.transfer.attributes import read_attributes, summarize, symlink_target, xattr_bytes
from meshctl.transfer.clones import Cloner
from meshctl.transfer.delta import FileDelta
from meshctl.transfer.messages import FinishDirectory, HardLink, MakeDirectory, Remove, Symlink
from meshctl.transfer.narrowing import narrowing
from meshctl.transfer.outbox import Destination
from meshctl.transfer.proof import Prover, stamp
from meshctl.transfer.scan import HARD_LINK, Record, Scan, inode_of
from meshctl.transfer.tree import VANISHED, Tree, parent_of, shown

# The scan of the next pass reports what has become unreadable. EWOULDBLOCK is the program's own lease.
_PASSING = VANISHED | {errno.EACCES, errno.EWOULDBLOCK}


class Changes:
    def __init__(
        self,
        tree: Tree,
        outbox: Destination,
        known: dict[bytes, Record],
        basis: dict[bytes, bytes],
        final: bool,
        *,
        goes_on: bool = False,
        prover: Prover | None = None,
    ) -> None:
        """With `goes_on`, passes follow even a final one."""
        self._tree = tree
        self._outbox = outbox
        self._known = known
        self._basis = basis
        self._final = final
        self._goes_on = goes_on or not final
        self._prover = prover or Prover()
        self._cloner = Cloner(tree.root)
        self._touched: set[bytes] = set()  # Directories whose times the receiver has to put back.

    def send(self, scan: Scan) -> None:
        self._cloner.tree_bytes = scan.disk_bytes
        kept = [(self._keep_aside(old), new) for old, new in scan.renamed]
        for path in scan.gone:
            self._remove(path, scan.gone)
        for path in scan.directories:
            self._make_directory(path)
        for (aside, record), path in kept:
            self._put_in_place(aside, record, path)
        for path in scan.files:
            self._try(self._send_file, path)
        for path in scan.symlinks:
            self._try(self._send_symlink, path)
        for path, original in scan.hard_links:
            self._link(path, original)
        for path in self._touched:
            if path in self._known:
                self._known[path].summary = self._known[path].proof = None
        # Children first, since a directory's mode may shut the receiver out.
        for path in sorted(self._touched.union(scan.directories), reverse=True):
            if self._holds(path, stat.S_IFDIR):
                self._try(self._finish_directory, path)

    def _try(self, send: Callable[[bytes], None], path: bytes) -> None:
        self._outbox.step()
        try:
            send(path)
        except OSError as error:
            if self._final or error.errno not in _PASSING:
                raise MeshError(f"cannot read {shown(path)} on the source: {error.strerror}") from error

    def _holds(self, path: bytes, *kinds: int) -> bool:
        return path in self._known and self._known[path].kind in kinds

    def _keep_aside(self, path: bytes) -> tuple[bytes, Record]:
        """A rename is a link to a spare name and one from it, so files can swap names, and 0.1.0 understands it."""
        aside = b".meshctl-" + secrets.token_hex(8).encode()
        self._outbox.put(HardLink(aside, path), len(path))
        record, self._known[path] = self._known[path], Record(HARD_LINK)
        return aside, record

    def _put_in_place(self, aside: bytes, record: Record, path: bytes) -> None:
        self._outbox.put(HardLink(path, aside), len(path))
        self._outbox.put(Remove(aside))
        self._known[path], record.proof = record, None
        self._touched |= {b"", parent_of(path)}

    def _remove(self, path: bytes, gone: set[bytes]) -> None:
        del self._known[path]
        if parent_of(path) not in gone:
            self._outbox.put(Remove(path), len(path))
            self._touched.add(parent_of(path))

    def _make_directory(self, path: bytes) -> None:
        if not self._holds(path, stat.S_IFDIR):
            self._known[path] = Record(stat.S_IFDIR)
            self._outbox.put(MakeDirectory(path), len(path))
            self._touched.add(parent_of(path))

    def _finish_directory(self, path: bytes) -> None:
        record, fd = self._known[path], self._tree.directory(path)
        status = os.fstat(fd)
        proof = self._prover.vouch_for_attributes(fd, status)
        attributes = read_attributes(fd, status)
        summary = summarize(attributes)
        if summary != record.summary:
            self._outbox.put(FinishDirectory(path, attributes), len(path) + xattr_bytes(attributes))
        # The receiver keeps its directories open to itself until the final pass, so that one must say it again.
        locked = attributes.mode & stat.S_IRWXU != stat.S_IRWXU
        record.summary, record.proof = (None, None) if locked else (summary, proof)

    def _send_file(self, path: bytes) -> None:
        fd = self._tree.open(path)
        try:
            status = os.fstat(fd)
            _require(stat.S_ISREG(status.st_mode))
            self._send_open_file(path, fd, status)
            if self._final and stamp(os.fstat(fd)) != stamp(status):
                raise MeshError(f"{shown(path)} changed during the final pass: something still writes to it")
        finally:
            os.close(fd)

    def _send_open_file(self, path: bytes, fd: int, status: os.stat_result) -> None:
        is_hurried = self._final and self._prover.waits_for_disk
        proof = None if is_hurried else self._prover.vouch_for_content(fd, status, self._outbox.step)
        attributes = read_attributes(fd, status)
        old = self._known[path] if self._holds(path, stat.S_IFREG) else None
        clone = self._cloner.clone(fd, status.st_size) if self._goes_on or (old and old.clone) else None
        size, basis = clone.size if clone else status.st_size, self._basis.pop(path, b"")
        new = Record(stat.S_IFREG, b"", summarize(attributes, size), proof, inode_of(status), clone)

        def send(outbox: Destination) -> None:
            source, delta = clone.fd if clone else fd, FileDelta(outbox, path, old.pieces if old else None, basis)
            try:
                new.pieces = delta.send_content(source, size, narrowing(source, size, old, clone, outbox, self._final))
            except OSError as error:
                # Half a file cannot be passed over: the record would no longer match the receiver.
                raise MeshError(f"cannot read {shown(path)} on the source: {error.strerror}") from error
            if delta.opened or old is None or old.summary != new.summary:
                delta.close(size, attributes)

        if clone:
            self._outbox.may_put_off(send)
        else:
            send(self._outbox)
        if old is None:
            self._touched.add(parent_of(path))
        self._known[path] = new

    def _send_symlink(self, path: bytes) -> None:
        parent, name = self._tree.locate(path)
        fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        try:
            status = os.fstat(fd)
            _require(stat.S_ISLNK(status.st_mode))
            proof = self._prover.vouch_for_attributes(fd, status)
            target = os.readlink(b"", dir_fd=fd)
            attributes = read_attributes(symlink_target(parent, name), status)
        finally:
            os.close(fd)
        summary = summarize(attributes, target)
        if not self._holds(path, stat.S_IFLNK) or self._known[path].summary != summary:
            self._outbox.put(Symlink(path, target, attributes), len(path) + len(target) + xattr_bytes(attributes))
            self._touched.add(parent_of(path))
        self._known[path] = Record(stat.S_IFLNK, b"", summary, proof)

    def _link(self, path: bytes, original: bytes) -> None:
        """Said in every pass, as the original may be a new inode by now. A link's record never allows a patch."""
        self._outbox.step()
        if self._holds(original, stat.S_IFREG, stat.S_IFLNK):
            self._known[path] = Record(HARD_LINK)
            self._outbox.put(HardLink(path, original), len(path) + len(original))
            self._touched.add(parent_of(path))


def _require(same_kind: bool) -> None:
    if not same_kind:
        raise OSError(errno.ENOENT, "it was replaced")
