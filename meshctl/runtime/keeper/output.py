"""Where a warden puts its tree's output."""

import contextlib
import os

LOG_BYTES = 8 << 20
TAIL_BYTES = 2048


class Output:
    """Keeps the tail, and appends to a log of at most two files. A full disk loses output, not the program."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self.tail = b""

    def write(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        if self._path is not None:
            with contextlib.suppress(OSError):
                _append(self._path, data)


def _append(path: str, data: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.path.getsize(path) + len(data) > LOG_BYTES:
            os.replace(path, f"{path}.1")
    # Opened each time, so that a log that someone deletes comes back, and frees its space.
    with open(path, "ab") as file:
        file.write(data)
