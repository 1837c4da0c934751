"""Making all that a program has written in a directory outlast a power cut."""

import os
import stat
from collections.abc import Callable

from meshctl.base import syscalls


def sync_tree(root: str) -> None:
    """Entry by entry, which neither waits for the owner's data nor forces it out. Nothing may write meanwhile.

    Only a tree that cannot be walked takes a sync of its whole filesystem. One that is missing takes none.
    """
    try:
        # With all of them under way, one commit of the journal serves every fsync.
        _on_each(root, syscalls.start_writeback)
        _on_each(root, os.fsync)
    except FileNotFoundError:
        if os.path.isdir(root):
            _sync_filesystem(root)
    except (PermissionError, RecursionError):
        _sync_filesystem(root)


def _on_each(root: str, call: Callable[[int], None]) -> None:
    for _, _, names, directory in os.fwalk(f"{root}/.", onerror=_fail):
        for name in names:
            if stat.S_ISREG(os.lstat(name, dir_fd=directory).st_mode):
                _on(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), call)
        call(directory)


def _sync_filesystem(root: str) -> None:
    _on(os.open(os.path.dirname(root), os.O_RDONLY), syscalls.sync_filesystem)


def _on(fd: int, call: Callable[[int], None]) -> None:
    try:
        call(fd)
    finally:
        os.close(fd)


def _fail(error: OSError) -> None:
    raise error
