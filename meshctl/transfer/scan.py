"""The sender's look over its tree: what it holds, and what cannot be proved to be on the receiver already."""

import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from meshctl.model.errors import MeshError
from meshctl.transfer.messages import MAX_LISTED, MAX_PATH_BYTES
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


@dataclass
class Scan:
    gone: set[bytes]
    directories: list[bytes] = field(default_factory=list)
    files: list[bytes] = field(default_factory=list)
    symlinks: list[bytes] = field(default_factory=list)
    hard_links: list[tuple[bytes, bytes]] = field(default_factory=list)
    unsettled: list[bytes] = field(default_factory=list)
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
        if record is not None and record.proof == stamp(status):
            continue
        if kind == stat.S_IFREG:
            _add_file(scan, tree, path, size)
            if settles_at_ns(status) > started_ns:
                scan.unsettled.append(path)
        else:
            (scan.directories if kind == stat.S_IFDIR else scan.symlinks).append(path)
    return scan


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
