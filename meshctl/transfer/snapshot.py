"""The changes of a final pass, kept on the source, so that the program runs on while they are sent."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

from meshctl.model.errors import MeshError
from meshctl.transfer.messages import Message
from meshctl.transfer.outbox import Destination

IN_MEMORY_BYTES = 48 << 20
# What it spills leaves this share of the free space to the program.
_SPARED = 0.75


class Snapshot(Destination):
    def __init__(self, folder: Path, step: Callable[[], None]) -> None:
        """Data beyond what is kept in memory goes to a file with no name in `folder`."""
        self._folder, self._step = folder, step
        self._steps: list[Callable[[Destination], None]] = []
        self._room = IN_MEMORY_BYTES
        self._spill: IO[bytes] | None = None

    def put(self, message: Message, size: int = 0) -> None:
        self._steps.append(lambda outbox: outbox.put(message, size))

    def step(self) -> None:
        self._step()

    def write(self, pieces: bytes, data: memoryview) -> None:
        self._room -= len(data)
        if self._spill is None and self._room >= 0:
            kept = data if len(data) == len(data.obj) else memoryview(bytes(data))  # type: ignore[arg-type]
            self._steps.append(lambda outbox: outbox.write(pieces, kept))
        else:
            self._steps.append(partial(_write_spilt, pieces, *self._put_on_disk(data), len(data)))

    def may_put_off(self, send: Callable[[Destination], None]) -> None:
        self._steps.append(send)

    def send(self, outbox: Destination) -> None:
        self._steps.reverse()
        while self._steps:
            outbox.step()
            self._steps.pop()(outbox)

    def close(self) -> None:
        self._steps.clear()
        if self._spill:
            self._spill.close()

    def _put_on_disk(self, data: memoryview) -> tuple[int, int]:
        if self._spill is None:
            disk = os.statvfs(self._folder)
            self._room = int(disk.f_bavail * disk.f_frsize * (1 - _SPARED)) - len(data)
            self._spill = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        offset = self._spill.tell()
        if self._room < 0 or self._spill.write(data) != len(data):
            raise MeshError("the holder has too little free disk to keep what has changed until it is sent")
        return self._spill.fileno(), offset


def _write_spilt(pieces: bytes, fd: int, offset: int, length: int, outbox: Destination) -> None:
    outbox.write(pieces, memoryview(os.pread(fd, length, offset)))
