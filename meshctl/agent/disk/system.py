"""The real disk. A mark is a symbolic link."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from meshctl.agent.disk.data_dir import PASSABLE
from meshctl.base.accounts import ids_of
from meshctl.base.files import make_directories, sync_directory, write_durably
from meshctl.base.tree_sync import sync_tree
from meshctl.model.copies import DiskFault
from meshctl.transfer.hand_over import hand_over
from meshctl.transfer.tree import remove_tree, tree_bytes

_ABSENT = (FileNotFoundError, NotADirectoryError)
# With less than this, a disk counts as full.
LEAST_FREE_BYTES = 1 << 20
LEAST_FREE_INODES = 16


class SystemDisk:
    def names_in(self, path: str) -> list[str]:
        with suppress(*_ABSENT):
            return os.listdir(path)
        return []

    def is_dir(self, path: str) -> bool:
        with suppress(*_ABSENT):
            return stat.S_ISDIR(os.stat(path).st_mode)
        return False

    def read(self, path: str) -> bytes | None:
        with suppress(*_ABSENT), open(path, "rb", buffering=0) as file:
            return file.readall()
        return None

    def write(self, path: str, data: bytes) -> None:
        write_durably(Path(path), data)

    def read_mark(self, path: str) -> str | None:
        with suppress(*_ABSENT):
            return os.readlink(path)
        return None

    def marked_at(self, path: str) -> float:
        return os.lstat(path).st_mtime

    def mark(self, path: str, value: str) -> None:
        Path(path).unlink(missing_ok=True)
        os.symlink(value, path)
        sync_directory(Path(path).parent)

    def unmark(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)
        sync_directory(Path(path).parent)

    def make_dirs(self, path: str) -> None:
        make_directories(Path(path), PASSABLE)

    def make_private_dir(self, path: str, user: str | None) -> None:
        os.mkdir(path, 0o700)
        # Without such a user the program cannot start either, and that says why.
        with suppress(PermissionError):
            if user is not None and (ids := ids_of(user)):
                os.chown(path, *ids)

    def hand_over(self, path: str, user: str | None, former_user: str | None) -> None:
        if os.geteuid() != 0 or not self.is_dir(path) or (ids := ids_of(user)) is None:
            return
        owner, former = os.stat(path).st_uid, ids_of(former_user)
        if owner != ids[0] and (ids[0] != 0 or (former and owner == former[0])):
            hand_over(Path(path), ids)

    def rename(self, path: str, to: str) -> None:
        os.rename(path, to)

    def sync(self, path: str) -> None:
        sync_directory(Path(path))

    def sync_tree(self, path: str) -> None:
        sync_tree(path)

    def fault(self, path: str) -> DiskFault | None:
        try:
            # ext4 that has turned read-only on an error does not say so in its flags.
            os.close(os.open(path, os.O_WRONLY))
        except OSError as error:
            if error.errno in (errno.EROFS, errno.EIO):
                return "read-only"
        with suppress(OSError):
            disk = os.statvfs(path)  # a filesystem with no limit reports a total of 0
            lacks_bytes = disk.f_blocks and disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES
            return "full" if lacks_bytes or (disk.f_files and disk.f_favail < LEAST_FREE_INODES) else None
        return None

    def remove(self, path: str) -> None:
        remove_tree(Path(path))

    def remove_if_empty(self, path: str) -> None:
        with suppress(OSError):
            os.rmdir(path)

    def size_of(self, path: str) -> int:
        return tree_bytes(Path(path))
