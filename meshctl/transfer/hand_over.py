"""Giving a program's state to the user that it now runs as."""

import contextlib
import os
import stat
from collections import Counter
from pathlib import Path

from meshctl.base.accounts import Ids
from meshctl.base.tree_sync import sync_tree
from meshctl.transfer.tree import Tree


def hand_over(root: Path, to: Ids) -> None:
    """Whatever the owner of the root owns in the tree, but for files that have another name outside it.

    The root goes last, so that work that is cut short is taken up again.
    """
    with Tree(root) as tree:
        former = os.fstat(tree.root)
        names = Counter(found.st_ino for _, found in tree.walk() if found.st_nlink > 1)
        for path, found in tree.walk():
            is_inside = stat.S_ISDIR(found.st_mode) or names[found.st_ino] in (0, found.st_nlink)
            if path and found.st_uid == former.st_uid and is_inside:
                parent, name = tree.locate(path)
                with contextlib.suppress(FileNotFoundError):
                    gid = to[1] if found.st_gid == former.st_gid else -1
                    os.chown(name, to[0], gid, dir_fd=parent, follow_symlinks=False)
        sync_tree(str(root))
        os.chown(tree.root, *to)
        os.fsync(tree.root)
