"""Applies a sender's changes to the staged copy."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from typing import Any

from meshctl.transfer import messages
from meshctl.transfer.attributes import apply_attributes, symlink_target
from meshctl.transfer.line import out_of_turn
from meshctl.transfer.owners import Owners
from meshctl.transfer.staged_file import StagedFile
from meshctl.transfer.syncer import Syncer
from meshctl.transfer.tree import Tree, change_mode, remove_entry

_WRITING = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Builder:
    def __init__(self, tree: Tree, basis: Tree | None, owners: Owners, final: bool, step: Callable[[], None]) -> None:
        self._tree = tree
        self._basis = basis
        self._owners = owners
        self._final = final
        self._step = step
        self._file: StagedFile | None = None
        self.syncer = Syncer(tree.root)
        self.path = b""  # Of the latest change, for error messages.
        self.written_bytes = 0
        self.reused_bytes = 0
        self._between_files: dict[type, Callable[[Any], None]] = {
            messages.Remove: self._remove,
            messages.MakeDirectory: self._make_directory,
            messages.FinishDirectory: self._finish_directory,
            messages.Symlink: self._symlink,
            messages.HardLink: self._hard_link,
            messages.OpenFile: self._open_file,
        }

    def apply(self, change: messages.Message) -> None:
        if self._file is not None:
            self._apply_to_file(self._file, change)
        elif handle := self._between_files.get(type(change)):
            self.path = getattr(change, "path", b"")
            handle(change)
        else:
            raise out_of_turn(change)

    def sync(self) -> None:
        if self._file is not None:
            raise ValueError("the pass ended inside a file")
        self.path = b""
        self.syncer.sync()

    def close(self) -> None:
        self.syncer.close()
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.close(self._file.fd)

    def _apply_to_file(self, file: StagedFile, change: messages.Message) -> None:
        if isinstance(change, messages.Write):
            file.write(change.pieces, change.data)
            self.written_bytes += len(change.data)
        elif isinstance(change, messages.CloseFile):
            self._close_file(file, change)
        elif isinstance(change, messages.Reuse) and self._basis is not None:
            self.reused_bytes += file.reuse(change.pieces, self._basis)
        elif isinstance(change, messages.Punch):
            file.punch(change.start, change.end, self._step)
        else:
            raise out_of_turn(change)

    def _vacate(self, path: bytes) -> tuple[int, bytes]:
        parent, name = self._tree.locate(path)
        remove_entry(name, parent, self._step)
        return parent, name

    def _remove(self, change: messages.Remove) -> None:
        self._vacate(change.path)

    def _make_directory(self, change: messages.MakeDirectory) -> None:
        parent, name = self._vacate(change.path)
        os.mkdir(name, stat.S_IRWXU, dir_fd=parent)

    def _finish_directory(self, change: messages.FinishDirectory) -> None:
        if not self._final:
            change.attributes.mode |= stat.S_IRWXU
        fd = self._tree.directory(change.path)
        apply_attributes(fd, os.fstat(fd), change.attributes, self._owners)
        self.syncer.finished(os.dup(fd))

    def _symlink(self, change: messages.Symlink) -> None:
        parent, name = self._vacate(change.path)
        os.symlink(change.target, name, dir_fd=parent)
        status = os.lstat(name, dir_fd=parent)
        apply_attributes(symlink_target(parent, name), status, change.attributes, self._owners)

    def _hard_link(self, change: messages.HardLink) -> None:
        source, original = self._tree.locate(change.original)
        source = os.dup(source)
        try:
            wanted = os.lstat(original, dir_fd=source)
            parent, name = self._tree.locate(change.path)
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(wanted, os.lstat(name, dir_fd=parent)):
                    return
            self._vacate(change.path)
            os.link(original, name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)
        finally:
            os.close(source)

    def _open_file(self, change: messages.OpenFile) -> None:
        parent, name = self._tree.locate(change.path)
        fd = self._create(parent, name) if change.fresh else _reopen(parent, name)
        self._file = StagedFile(change.path, fd, self.syncer)

    def _create(self, parent: int, name: bytes) -> int:
        try:
            return os.open(name, _WRITING | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        except FileExistsError:
            remove_entry(name, parent, self._step)
            return os.open(name, _WRITING | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)

    def _close_file(self, file: StagedFile, change: messages.CloseFile) -> None:
        status = os.fstat(file.fd)
        if status.st_size != change.size:
            os.ftruncate(file.fd, change.size)
        apply_attributes(file.fd, status, change.attributes, self._owners)
        self._file = None
        self.syncer.finished(file.fd)


def _reopen(parent: int, name: bytes) -> int:
    if not stat.S_ISREG(os.lstat(name, dir_fd=parent).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    try:
        return os.open(name, _WRITING, dir_fd=parent)
    except PermissionError:
        change_mode(name, parent, 0o600)
        return os.open(name, _WRITING, dir_fd=parent)
