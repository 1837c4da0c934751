"""The Linux file calls that `os` lacks."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.sync_file_range.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
_fallocate = getattr(_libc, "fallocate64", None) or _libc.fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]

_WAIT_BEFORE, _WRITE, _WAIT_AFTER = 1, 2, 4
_KEEP_SIZE, _PUNCH_HOLE = 1, 2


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
