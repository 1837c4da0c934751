"""A process by its descriptor. Python's own calls are missing where it was built for an old kernel, as conda's."""

import ctypes
import os
from typing import BinaryIO

_SEND_SIGNAL, _OPEN = 424, 434  # on every architecture but Alpha and MIPS
_libc = ctypes.CDLL(None, use_errno=True)


def open_process(pid: int) -> BinaryIO:
    """It becomes readable when the process has exited."""
    return open(_syscall(_OPEN, pid, 0), "rb")


def send_signal(process: BinaryIO, number: int) -> None:
    _syscall(_SEND_SIGNAL, process.fileno(), number, 0, 0)


def _syscall(*arguments: int) -> int:
    if (result := _libc.syscall(*map(ctypes.c_long, arguments))) < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return int(result)
