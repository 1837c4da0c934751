"""Where a warden puts its tree's output.

    logs/PROGRAM:INDEX/EPOCH-OFFSET     what that epoch wrote, from that byte on
    logs/PROGRAM:INDEX.log              a link to the newest of them
    logs/PROGRAM:INDEX/run-GENERATION   a link whose text is the EPOCH-OFFSET at which a job began to run again

No file is renamed or rewritten, so a reader's place is an epoch and an offset, and it needs no lock.
"""

import contextlib
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

LOG_BYTES = 16 << 20
SEGMENT_BYTES = 2 << 20
MAX_SEGMENTS = 64
TAIL_BYTES = 2048
_SHORTEST_SECRET = 4  # hiding every "1" or "on" would only garble the text


class Segment(NamedTuple):
    epoch: int
    start: int
    end: int
    path: str


def segments_of(log: str) -> list[Segment]:
    """Oldest first. The folder may have come from another member, so nothing in it is followed."""
    found, directory = [], directory_of(log)
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(directory):
            epoch, _, start = name.partition("-")
            path = f"{directory}/{name}"
            with contextlib.suppress(FileNotFoundError, ValueError):
                if stat.S_ISREG((status := os.lstat(path)).st_mode):
                    found.append(Segment(int(epoch), int(start), int(start) + status.st_size, path))
    return sorted(found)


def without_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


def start_of_run(log: str, generation: int) -> tuple[int, int] | None:
    """The epoch and the offset. None if that generation has written nothing here."""
    with contextlib.suppress(OSError, ValueError):
        epoch, offset = os.readlink(f"{directory_of(log)}/run-{generation}").split("-")
        return int(epoch), int(offset)
    return None


def directory_of(log: str) -> str:
    return log.removesuffix(".log")


def last_line(output: str) -> str:
    return "".join(output.strip().splitlines()[-1:]).strip()[-200:]


class Output:
    """Keeps the tail, and appends to a bounded log. A full disk loses output, not the program."""

    def __init__(self, log: str | None, epoch: int, rerun: int | None = None) -> None:
        """`rerun` is the generation of a job that may have run before."""
        self._log, self._epoch, self._unmarked = log, epoch, rerun
        self._segment: Segment | None = None
        self._tail = b""
        self._secrets: list[bytes] = []

    def hide(self, secrets: Iterable[str]) -> None:
        """In the tail, which may end up in a note. The log stays on the member, and is kept as it was written."""
        lines = {line for secret in secrets for line in os.fsencode(secret).splitlines()}
        self._secrets = sorted((line for line in lines if len(line) >= _SHORTEST_SECRET), key=len, reverse=True)

    def tail(self) -> str:
        tail = self._tail
        for secret in self._secrets:
            tail = tail.replace(secret, b"(hidden)")
        return tail.decode(errors="replace")

    def write(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-TAIL_BYTES:]
        if self._log is not None:
            with contextlib.suppress(OSError):
                self._append(self._log, data)

    def _append(self, log: str, data: bytes) -> None:
        segment = self._segment or self._resume(log)
        if self._segment and segment.end - segment.start != _size(segment.path):  # a setup may write beside it
            segment = max(segment, self._resume(log), key=lambda each: each.end)
        if self._unmarked:
            _mark_run(directory_of(log), f"run-{self._unmarked}", f"{self._epoch}-{segment.end}")
            self._unmarked = None
        size = segment.end - segment.start
        if not size or size + len(data) > SEGMENT_BYTES or size != _size(segment.path):
            segment = self._begin(log, segment.end)
        # Opened each time, so that a log that someone deletes frees its space.
        with open(segment.path, "ab", buffering=0, opener=without_following) as file:
            self._segment = segment._replace(end=segment.end + file.write(data))

    def _resume(self, log: str) -> Segment:
        own = [each for each in segments_of(log) if each.epoch == self._epoch]
        return own[-1] if own else Segment(self._epoch, 0, 0, "")

    def _begin(self, log: str, start: int) -> Segment:
        directory, name = directory_of(log), f"{self._epoch:06d}-{start:012d}"
        os.makedirs(directory, 0o700, exist_ok=True)
        _make_room(segments_of(log))
        if os.path.islink(f"{directory}/{name}"):
            os.unlink(f"{directory}/{name}")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(log)
        os.symlink(f"{os.path.basename(directory)}/{name}", log)
        return Segment(self._epoch, start, start, f"{directory}/{name}")


def _mark_run(directory: str, mark: str, place: str) -> None:
    os.makedirs(directory, 0o700, exist_ok=True)
    if mark not in (marks := [name for name in os.listdir(directory) if name.startswith("run-")]):
        for earlier in marks:
            os.unlink(f"{directory}/{earlier}")
        os.symlink(place, f"{directory}/{mark}")


def _make_room(segments: list[Segment]) -> None:
    total = SEGMENT_BYTES
    for count, segment in enumerate(reversed(segments), 2):
        total += segment.end - segment.start
        if total > LOG_BYTES or count > MAX_SEGMENTS:
            os.unlink(segment.path)


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0
