"""The sender's look over its tree: what it holds, and what cannot be proved to be on the receiver already."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import msgspec

from meshctl.model.errors import MeshError
from meshctl.transfer.clones import Clone
from meshctl.transfer.messages import MAX_LISTED, MAX_PATH_BYTES
from meshctl.transfer.pieces import BLOCK_BYTES
from meshctl.transfer.proof import settles_at_ns, stamp
from meshctl.transfer.tree import Tree, shown

HARD_LINK = 0  # A kind beside the S_IF* ones: a further name of an entry.
_PAGE_BYTES = 4096


class Record(msgspec.Struct, gc=False):
    """What the receiver holds at one path."""

    kind: int
    pieces: bytes = b""
    summary: int | None = None  # Of the attributes, and the size or the link's target.
    proof: int | None = None  # The source is as recorded for as long as this is its stamp.
    inode: int = 0  # That it was read from, if it is large enough to be looked for under another name.
    clone: Clone | None = None  # Of the source, with exactly these pieces.


@dataclass
class Scan:
    gone: set[bytes]
    directories: list[bytes] = field(default_factory=list)
    files: list[bytes] = field(default_factory=list)
    symlinks: list[bytes] = field(default_factory=list)
    hard_links: list[tuple[bytes, bytes]] = field(default_factory=list)
    renamed: list[tuple[bytes, bytes]] = field(default_factory=list)  # From where, and to where.
    unsettled: dict[bytes, int] = field(default_factory=dict)  # With their sizes.
    skipped: list[bytes] = field(default_factory=list)
    unreadable: list[bytes] = field(default_factory=list)
    owners: set[tuple[int, int]] = field(default_factory=set)
    entries: int = 0
    total_bytes: int = 0
    disk_bytes: int = 0
    read_bytes: int = 0


def scan_tree(tree: Tree, known: dict[bytes, Record], step: Callable[[], None]) -> Scan:
    scan = Scan(gone=set(known))
    originals: dict[tuple[int, int], bytes] = {}
    large: dict[bytes, int] = {}
    started_ns = time.time_ns()
    for path, status in tree.walk(scan.unreadable.append):
        step()
        kind = stat.S_IFMT(status.st_mode)
        if kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            scan.skipped.append(path)
            continue
        scan.gone.discard(path)
        if len(path) > MAX_PATH_BYTES:
            raise MeshError(f"cannot copy {shown(path)}: its path is over {MAX_PATH_BYTES} bytes")
        if status.st_nlink > 1 and kind != stat.S_IFDIR:
            original = originals.setdefault((status.st_dev, status.st_ino), path)
            if original != path:
                scan.hard_links.append((path, original))
                continue
        size = _count(scan, status)
        record = known.get(path)
        if kind == stat.S_IFREG and (inode := inode_of(status)):
            large[path] = inode
        if record is not None and record.proof == stamp(status):
            continue
        if kind == stat.S_IFREG:
            _add_file(scan, tree, path, size)
            if settles_at_ns(status) > started_ns:
                scan.unsettled[path] = size
        else:
            (scan.directories if kind == stat.S_IFDIR else scan.symlinks).append(path)
    scan.renamed = list(_renamed(known, large))
    return scan


def _renamed(known: dict[bytes, Record], inodes: dict[bytes, int]) -> Iterator[tuple[bytes, bytes]]:
    arrived = {inode: path for path, inode in inodes.items() if path not in known or known[path].inode != inode}
    for path, record in known.items() if arrived else ():
        if record.inode in arrived and inodes.get(path) != record.inode:
            yield path, arrived.pop(record.inode)


def inode_of(status: os.stat_result) -> int:
    """It only chooses what a file is compared with, so a number that is used again does no harm."""
    return status.st_dev << 64 | status.st_ino if status.st_size > BLOCK_BYTES else 0


def data_bytes(status: os.stat_result) -> int:
    """About how much of a file is not holes."""
    return min(status.st_size, status.st_blocks * 512)


def _count(scan: Scan, status: os.stat_result) -> int:
    size = data_bytes(status)
    scan.entries += 1
    scan.owners.add((status.st_uid, status.st_gid))
    scan.disk_bytes += -(-size // _PAGE_BYTES) * _PAGE_BYTES
    if stat.S_ISREG(status.st_mode):
        scan.total_bytes += size
    return size


def _add_file(scan: Scan, tree: Tree, path: bytes, size: int) -> None:
    scan.files.append(path)
    scan.read_bytes += size
    try:
        parent, name = tree.locate(path)
        if not os.access(name, os.R_OK, dir_fd=parent, effective_ids=True, follow_symlinks=False):
            os.close(tree.open(path))  # Tells a forbidden file from one that has just gone.
    except PermissionError:
        scan.unreadable.append(path)
    except OSError:
        pass  # The copy will meet the same, and judge it.


def listed(paths: list[bytes]) -> list[str]:
    more = [f"and {len(paths) - MAX_LISTED} more"] if len(paths) > MAX_LISTED else []
    return [shown(path) for path in paths[:MAX_LISTED]] + more
