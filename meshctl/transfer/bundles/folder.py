"""A folder on the operator's machine, as a bundle. Everything here blocks."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from meshctl.model.bundles import MAX_BYTES, MAX_ITEMS, MAX_MANIFEST_BYTES, RECEIPT, Item, bundle_of, write_manifest
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.names import some_of
from meshctl.model.quantities import format_size
from meshctl.transfer.bundles.reading import checked_chunks, digest_of_file
from meshctl.transfer.tree import Tree, shown

# In one folder, the later one's rules win.
IGNORE_FILES = (b".gitignore", b".meshignore")
MAX_IGNORE_BYTES = 64 << 10
# A folder that is over the limit is counted on up to here, to find what makes it so.
_MOST_COUNTED = 5 * MAX_ITEMS
_LARGEST_NAMED = 5

_Rules = tuple[tuple[bytes, GitIgnoreSpec], ...]  # each with the folder that it stands in, the innermost first


class _Found(NamedTuple):
    path: bytes
    status: os.stat_result

    @property
    def size(self) -> int:
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else 0


class Folder:
    def __init__(self, root: Path, besides: Path | None = None, user: str | None = None) -> None:
        """`besides` is left out if it lies inside. Raises BadInput, before any file is read if it is too large."""
        self.root, self.warnings = root.resolve(), list[str]()
        self._besides = os.fsencode(os.path.relpath(besides.resolve(), self.root)) if besides else None
        self._at = b""
        try:
            with Tree(self.root) as tree:
                found = self._within_limits(self._walk(tree))
                items = [item for each in found if (item := self._item(tree, each))]
        except OSError as error:
            raise BadInput(f"cannot read {root / shown(self._at)}: {error.strerror}") from None
        self.manifest = write_manifest(items, user)
        if len(self.manifest) > MAX_MANIFEST_BYTES:
            raise BadInput(f"the paths in {root} take more than the limit of {format_size(MAX_MANIFEST_BYTES)}")
        self.bundle = bundle_of(hashlib.sha256(self.manifest).digest())
        self._paths = {item.content: item.path for item in items if item.is_file}
        self._warn(found, items)

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        if (path := self._paths.get(digest)) is None:
            raise MeshError("the member asked for a file that is not in the folder")
        changed = f"{self.root / shown(path)} changed while it was being sent; try again"
        try:
            with Tree(self.root) as tree:
                fd = tree.open(path)
            yield from checked_chunks(fd, digest, changed)
        except OSError:
            raise MeshError(changed) from None

    def _walk(self, tree: Tree) -> Iterator[_Found]:
        pending: list[tuple[bytes, _Rules]] = [(b"", ())]
        while pending:
            self._at, outer = pending.pop()
            folder, prefix = self._at, self._at + b"/" * bool(self._at)
            names = sorted(map(os.fsencode, os.listdir(tree.directory(folder))))
            rules = (*((prefix, self._rules(prefix + n)) for n in IGNORE_FILES[::-1] if n in names), *outer)
            for name in names:
                self._at = path = prefix + name
                status = os.lstat(name, dir_fd=tree.directory(folder))
                is_folder = stat.S_ISDIR(status.st_mode)
                if name != b".git" and path not in (RECEIPT, self._besides) and not _is_ignored(rules, path, is_folder):
                    pending += [(path, rules)] * is_folder
                    yield _Found(path, status)

    def _rules(self, path: bytes) -> GitIgnoreSpec:
        """It may be a link, as to a file that several projects share. It is read, and never sent."""
        self._at, file = path, self.root / os.fsdecode(path)
        with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as opened:
            data = opened.read(MAX_IGNORE_BYTES + 1) or b""
        if len(data) > MAX_IGNORE_BYTES:
            raise BadInput(f"{file} is larger than the limit of {format_size(MAX_IGNORE_BYTES)}")
        if b"\0" in data:
            raise BadInput(f"{file} is not UTF-8 text; save it as that")
        try:
            lines = data.decode("utf-8-sig", "surrogateescape").replace("\r", "\n").split("\n")
            return GitIgnoreSpec.from_lines(lines)
        except ValueError as error:
            raise BadInput(f"{file}: {error}") from None

    def _within_limits(self, walk: Iterator[_Found]) -> list[_Found]:
        found = [each for _, each in zip(range(_MOST_COUNTED), walk, strict=False)]
        counts, sizes = Counter[bytes](), Counter[bytes]()
        for each in found:
            top, slash, _ = each.path.partition(b"/")
            top += b"/" if slash or stat.S_ISDIR(each.status.st_mode) else b""
            counts[top] += 1
            sizes[top] += each.size
        if len(found) > MAX_ITEMS:
            over = f"has more than the limit of {MAX_ITEMS:,} files and folders; most are in"
            largest = [f"{shown(top)} ({count:,})" for top, count in counts.most_common(_LARGEST_NAMED)]
        elif sizes.total() > MAX_BYTES:
            over = f"takes {format_size(sizes.total())}, over the limit of {format_size(MAX_BYTES)}; the largest are"
            largest = [f"{shown(top)} ({format_size(size)})" for top, size in sizes.most_common(_LARGEST_NAMED)]
        else:
            return found
        raise BadInput(f"{self.root} {over} {', '.join(largest)}. List what is not needed in .meshignore")

    def _item(self, tree: Tree, found: _Found) -> Item | None:
        self._at, mode = found.path, found.status.st_mode
        if stat.S_ISDIR(mode):
            return Item(found.path, "folder")
        if stat.S_ISLNK(mode):
            parent, name = tree.locate(found.path)
            return Item(found.path, "link", os.readlink(name, dir_fd=parent))
        if not stat.S_ISREG(mode):
            return None
        digest = digest_of_file(tree.open(found.path))
        return Item(found.path, "executable" if mode & stat.S_IXUSR else "file", digest, found.size)

    def _warn(self, found: list[_Found], items: list[Item]) -> None:
        links = (item for item in items if item.kind == "link")
        if leaving := [shown(link.path) for link in links if self._leaves(link)]:
            self.warnings.append(f"links that leave the folder are sent as links, and not followed: {some_of(leaving)}")
        if skipped := {each.path for each in found} - {item.path for item in items}:
            self.warnings.append(f"sockets, pipes and devices are left out: {some_of(list(map(shown, skipped)))}")
        if not items:
            self.warnings.append("the folder is empty, or all of it is ignored")

    def _leaves(self, link: Item) -> bool:
        target = os.path.normpath(os.path.join(os.path.dirname(link.path), link.content))
        return target.split(b"/")[0] in (b"", b"..")


def _is_ignored(rules: _Rules, path: bytes, is_folder: bool) -> bool:
    for prefix, spec in rules:
        ignored = spec.check_file(path.removeprefix(prefix).decode(errors="surrogateescape") + "/" * is_folder).include
        if ignored is not None:
            return ignored
    return False
