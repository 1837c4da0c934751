"""The Linux file calls that `os` lacks."""

import ctypes
import fcntl
import os
import struct
from collections.abc import Iterator

_libc = ctypes.CDLL(None, use_errno=True)
_libc.sync_file_range.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
_fallocate = getattr(_libc, "fallocate64", None) or _libc.fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]

_WAIT_BEFORE, _WRITE, _WAIT_AFTER = 1, 2, 4
_KEEP_SIZE, _PUNCH_HOLE = 1, 2
_FICLONE, _FS_IOC_FIEMAP = 0x40049409, 0xC020660B
_FIEMAP, _EXTENT = struct.Struct("=QQIII4x"), struct.Struct("=QQQ16xI12x")
_EXTENTS_A_CALL = 2048
_LAST_EXTENT = 1


def _check(result: int) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def start_writeback(fd: int) -> None:
    _check(_libc.sync_file_range(fd, 0, 0, _WRITE))


def write_back(fd: int, start: int, length: int) -> None:
    """Clean every dirty page of the range. Unlike fsync, this flushes neither the journal nor the device."""
    _check(_libc.sync_file_range(fd, start, length, _WAIT_BEFORE | _WRITE | _WAIT_AFTER))


def sync_filesystem(fd: int) -> None:
    _check(_libc.syncfs(fd))


def punch_hole(fd: int, start: int, length: int) -> None:
    _check(_fallocate(fd, _KEEP_SIZE | _PUNCH_HOLE, start, length))


def copy_range(source: int, target: int, offset: int, length: int) -> int:
    """Returns how much was copied. Python's own call is missing where it was built for an old C library, as conda's."""
    if not hasattr(_libc, "copy_file_range"):
        return 0
    offsets = [ctypes.byref(ctypes.c_int64(offset)) for _ in range(2)]
    _check(copied := _libc.copy_file_range(source, offsets[0], target, offsets[1], ctypes.c_size_t(length), 0))
    return int(copied)


def filesystem_magic(fd: int) -> int:
    statfs = (ctypes.c_ulong * 32)()  # Larger than the struct, whose first word is the type.
    _check(_libc.fstatfs(fd, statfs))
    return int(statfs[0]) & 0xFFFFFFFF


def clone_file(source: int, target: int) -> None:
    """Makes the target share all of the source's blocks. Whichever is written to then gets new ones."""
    fcntl.ioctl(target, _FICLONE, source)


def extents(fd: int) -> Iterator[tuple[int, int, int, int]]:
    """Each one's offset in the file, its address on the disk, its length, and its FIEMAP_EXTENT flags."""
    start = 0
    while True:
        buffer = bytearray(_FIEMAP.size + _EXTENTS_A_CALL * _EXTENT.size)
        _FIEMAP.pack_into(buffer, 0, start, (1 << 63) - 1 - start, 0, 0, _EXTENTS_A_CALL)
        fcntl.ioctl(fd, _FS_IOC_FIEMAP, buffer)
        count = _FIEMAP.unpack_from(buffer)[3]
        found = list(_EXTENT.iter_unpack(memoryview(buffer)[_FIEMAP.size :][: count * _EXTENT.size]))
        yield from found
        if not found or found[-1][3] & _LAST_EXTENT:
            return
        start = found[-1][0] + found[-1][2]
