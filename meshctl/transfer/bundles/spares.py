"""Files that one task of an array has left as they were, on their way to the next. Everything here blocks.

A rename then saves writing and syncing a copy. Each was checked against its digest as it came in, and goes only to
the user that had it.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from meshctl.model.bundles import Item
from meshctl.transfer.tree import remove_tree


class Spares:
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, item: Item, parent: int, name: bytes) -> None:
        """Not one with a second name, through which it could be changed."""
        with suppress(OSError):
            if (status := os.lstat(name, dir_fd=parent)).st_nlink == 1:
                os.makedirs(folder := self._folder(item, status.st_uid), 0o700, exist_ok=True)
                os.rename(name, f"{folder}/{secrets.token_hex(8)}", src_dir_fd=parent)

    def take(self, item: Item, uid: int, parent: int, name: bytes) -> bool:
        """Returns whether there was one."""
        with suppress(OSError):
            for spare in os.listdir(folder := self._folder(item, uid)):
                with suppress(FileNotFoundError):  # another task was quicker
                    os.rename(f"{folder}/{spare}", name, dst_dir_fd=parent)
                    return True
        return False

    def clear(self) -> None:
        with suppress(OSError):
            remove_tree(self._root)

    def _folder(self, item: Item, uid: int) -> str:
        return f"{self._root}/{uid}-{item.content.hex()}"
