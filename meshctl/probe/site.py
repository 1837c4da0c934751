"""Which machine this is, and which directory on it."""

import ctypes
import hashlib
import os
import struct
from contextlib import suppress
from pathlib import Path

from meshctl.base.clock import boot_id
from meshctl.model.members import Site

_STATX_BYTES, _STATX_BTIME, _AT_FDCWD = 256, 0x800, -100
_MASK_AND_BTIME = struct.Struct("=I76xqI")


def site_of(member: str, data_dir: Path) -> Site:
    """A filesystem's id and its device number can change in a reboot, so neither serves past one."""
    found = data_dir.stat()
    return Site(
        member,
        machine=_digest_of("/etc/machine-id"),
        hardware=_digest_of("/sys/class/dmi/id/product_uuid"),
        path=str(data_dir.resolve()),
        inode=found.st_ino,
        born_ns=_born_ns(data_dir),
        mount=f"{boot_id()}/{found.st_dev}",
    )


def _digest_of(path: str) -> str | None:
    """systemd asks that a machine's id is not published as it is."""
    with suppress(OSError):
        if id := Path(path).read_bytes().strip():
            return hashlib.blake2s(id, digest_size=8, person=b"meshctl").hexdigest()
    return None


def _born_ns(path: Path) -> int | None:
    """No copy of files can carry this over. `os.stat` lacks it on Linux."""
    statx, found = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(_STATX_BYTES)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found):
        return None
    mask, seconds, nanoseconds = _MASK_AND_BTIME.unpack_from(found)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else None
