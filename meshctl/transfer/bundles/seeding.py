"""A bundle's files in a program's state. Everything here blocks.

The receipt lists what the state has been given. It lies in the state, so it is right for every copy, however old.
The program can write there too, so no link is followed, and a receipt that cannot be read counts as empty.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from meshctl.base.tree_sync import sync_tree
from meshctl.model.bundles import MAX_MANIFEST_BYTES, RECEIPT, Item, Manifest
from meshctl.transfer.bundles.bundle_dir import BundleDir
from meshctl.transfer.bundles.reading import Differs, digest_of_file
from meshctl.transfer.bundles.spares import Spares
from meshctl.transfer.tree import FilesOnly, Tree, change_mode, parent_of, remove_entry

_DRAFT = RECEIPT + b".new"


class _Receipt(msgspec.Struct):
    bundle: str = ""  # empty unless it has been given all of one
    items: Manifest = ()


def seed(state: Path, bundle: str, bundles: BundleDir) -> None:
    """Brings the files that differ from those it was last given. One of its own that is in the way becomes NAME~."""
    with Tree(state) as tree:
        if (receipt := _read_receipt(tree)).bundle == bundle:
            return
        if (manifest := bundles.manifest(bundle)) is None:
            raise Differs("the list of its bundle's files is missing or damaged")
        given, wanted = set(receipt.items), set(manifest)
        if receipt.items:  # so that what is cut short is done again, whichever bundle comes next
            _write_receipt(tree, _Receipt("", tuple(item for item in receipt.items if item in wanted)))
        _remove(tree, (item for item in receipt.items if item not in wanted and _is_as_given(tree, item)))
        new = _with_parents(item.path for item in manifest if item not in given)
        placed = [item for item in manifest if item.path in new and not _is_as_given(tree, item)]
        needs_no_sync = [_place(tree, item, bundles) for item in placed]
        if all(needs_no_sync) and len(placed) == len(manifest):
            for folder in {parent_of(item.path) for item in placed}:
                os.fsync(tree.directory(folder))
        else:
            sync_tree(str(state))
        _write_receipt(tree, _Receipt(bundle, manifest))


def thin(state: Path, spares: Spares | None = None) -> None:
    """Deletes what is still as it was given, or makes spares of it. The next `seed` brings it back."""
    with Tree(state) as tree:
        items = _read_receipt(tree).items
        if unchanged := _unchanged(tree, items):
            _write_receipt(tree, _Receipt("", tuple(item for item in items if item.path not in unchanged)))
            for item in items:
                if spares and item.is_file and item.path in unchanged:
                    spares.put(item, *tree.locate(item.path))
            _remove(tree, (item for item in items if item.path in unchanged))


class ChangesOnly(FilesOnly):
    """A state without what is still as it was given."""

    def walk(self, denied: Callable[[bytes], None] = lambda _: None) -> Iterator[tuple[bytes, os.stat_result]]:
        with Tree(b".", self.root) as whole:
            left_out = _unchanged(whole, _read_receipt(whole).items) | {RECEIPT, _DRAFT}
        return (entry for entry in super().walk(denied) if entry[0] not in left_out)


def _unchanged(tree: Tree, items: Manifest) -> set[bytes]:
    """A folder is, if all that it holds is."""
    if not (same := {item.path for item in items if _is_as_given(tree, item)}):
        return same
    denied: list[bytes] = []
    others = [path for path, _ in tree.walk(denied.append) if path not in same]
    return same - _with_parents([*others, *denied])


def _with_parents(paths: Iterable[bytes]) -> set[bytes]:
    found = set[bytes]()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = parent_of(path)
    return found


def _is_as_given(tree: Tree, item: Item) -> bool:
    """By its content, since a program can set a file's times."""
    try:
        parent, name = tree.locate(item.path)
        status = os.lstat(name, dir_fd=parent)
        if item.kind == "folder":
            return stat.S_ISDIR(status.st_mode)
        if item.kind == "link":
            return os.readlink(name, dir_fd=parent) == item.content
        is_alike = status.st_size == item.size and bool(status.st_mode & stat.S_IXUSR) == (item.kind == "executable")
        return stat.S_ISREG(status.st_mode) and is_alike and digest_of_file(tree.open(item.path)) == item.content
    except (OSError, ValueError):
        return False


def _remove(tree: Tree, items: Iterable[Item]) -> None:
    for item in reversed(list(items)):
        with suppress(OSError):  # a folder in which the program has put something stays
            parent, name = tree.locate(item.path)
            (os.rmdir if item.kind == "folder" else os.unlink)(name, dir_fd=parent)


def _place(tree: Tree, item: Item, bundles: BundleDir) -> bool:
    """Returns whether only its name has yet to be synced."""
    parent, name = tree.locate(item.path)
    if _exists(name, parent):
        spares = (name + b"~" + (b"%d" % number if number > 1 else b"") for number in count(1))
        spare = next(each for each in spares if not _exists(each, parent))
        os.rename(name, spare, src_dir_fd=parent, dst_dir_fd=parent)
    mode = 0o755 if item.kind == "executable" else 0o644
    if item.is_file and bundles.spares.take(item, os.fstat(tree.root).st_uid, parent, name):
        change_mode(name, parent, mode)
    elif item.is_file:
        _write(tree, parent, name, mode, bundles.chunks(item.content))
        return False
    elif item.kind == "link":
        os.symlink(item.content, name, dir_fd=parent)
        os.chown(name, *_owner(tree), dir_fd=parent, follow_symlinks=False)
    else:
        os.mkdir(name, 0o700, dir_fd=parent)
        os.fchown(folder := tree.directory(item.path), *_owner(tree))
        os.fchmod(folder, 0o755)
    return True


def _exists(name: bytes, parent: int) -> bool:
    return os.access(name, os.F_OK, dir_fd=parent, follow_symlinks=False)


def _owner(tree: Tree) -> tuple[int, int]:
    """That of the state. An agent that is not root has only its own to give."""
    status = os.fstat(tree.root)
    return (status.st_uid, status.st_gid) if os.geteuid() == 0 else (-1, -1)


def _write(tree: Tree, parent: int, name: bytes, mode: int, chunks: Iterable[bytes], *, sync: bool = False) -> None:
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
    try:
        with open(fd, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fchown(fd, *_owner(tree))
            os.fchmod(fd, mode)
            if sync:
                os.fsync(fd)
    except BaseException:
        os.unlink(name, dir_fd=parent)
        raise


def _read_receipt(tree: Tree) -> _Receipt:
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
        if stat.S_ISREG(os.lstat(RECEIPT, dir_fd=tree.root).st_mode):
            with open(tree.open(RECEIPT), "rb") as file:
                size = min(os.fstat(file.fileno()).st_size, 2 * MAX_MANIFEST_BYTES)
                return msgspec.msgpack.decode(file.read(size), type=_Receipt)
    return _Receipt()


def _write_receipt(tree: Tree, receipt: _Receipt) -> None:
    remove_entry(_DRAFT, tree.root)
    _write(tree, tree.root, _DRAFT, 0o644, [msgspec.msgpack.encode(receipt)], sync=True)
    os.rename(_DRAFT, RECEIPT, src_dir_fd=tree.root, dst_dir_fd=tree.root)
    os.fsync(tree.root)
