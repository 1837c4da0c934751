"""Reading and deleting programs' output. Everything here blocks."""

import os
import re
import shutil
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from meshctl.model.output import Stretch
from meshctl.runtime.keeper.output import Segment, segments_of, start_of_run, without_following

_ENTRY = re.compile(r"(.+:[0-9]+)(\.log(\.1)?)?")


def log_path(data_dir: Path, id: str) -> Path:
    """A link to the instance's newest output."""
    return data_dir / "logs" / f"{id}.log"


def stretches_of(log: Path, last_lines: int | None = None) -> list[Stretch]:
    """Oldest first."""
    found = []
    for epoch, group in groupby(reversed(segments_of(str(log))), lambda each: each.epoch):
        newest_first = list(group)
        if last_lines is None:
            found.append(Stretch(epoch, newest_first[-1].start, newest_first[0].end))
        else:
            found.append(_last_lines(newest_first, last_lines))
            last_lines -= found[-1].lines
    return found[::-1]


def stretches_since(log: Path, generation: int) -> list[Stretch]:
    """Without what a job wrote in its earlier runs."""
    found, start = stretches_of(log), start_of_run(str(log), generation)
    if start is None:
        return [Stretch(each.epoch, each.end, each.end) for each in found[-1:]]
    later = (each for each in found if each.epoch >= start[0])
    return [Stretch(each.epoch, max((each.epoch, each.start), start)[1], each.end) for each in later]


def read_from(log: Path, epoch: int, offset: int, limit: int) -> tuple[int, bytes]:
    """The first bytes kept at or after `offset`, and where they begin."""
    segments = [each for each in segments_of(str(log)) if each.epoch == epoch]
    if segments and offset > segments[-1].end:  # the log was deleted, and begun again
        offset = 0
    for segment in segments:
        start = max(offset, segment.start)
        if start < segment.end and (data := _read(segment, start, limit)):
            return start, data
    return offset, b""


def logged_ids(data_dir: Path) -> set[str]:
    return {id for _, id in _entries(data_dir)}


def delete_logs(data_dir: Path, ids: set[str]) -> None:
    for path, id in _entries(data_dir):
        if id in ids and path.name == id:
            shutil.rmtree(path)
        elif id in ids:
            path.unlink()


def _entries(data_dir: Path) -> list[tuple[Path, str]]:
    named = ((path, _ENTRY.fullmatch(path.name)) for path in (data_dir / "logs").glob("*"))
    return [(path, match[1]) for path, match in named if match]


def _last_lines(newest_first: list[Segment], wanted: int) -> Stretch:
    epoch, end, lines = newest_first[0].epoch, newest_first[0].end, 0
    if not wanted:
        return Stretch(epoch, end, end)
    for segment in newest_first:
        # The very last byte begins no line, whatever it is.
        data = _read(segment, segment.start, max(min(segment.end, end - 1) - segment.start, 0))
        if lines + data.count(b"\n") >= wanted:
            before = data.rsplit(b"\n", wanted - lines)[0]
            return Stretch(epoch, segment.start + len(before) + 1, end, wanted)
        lines += data.count(b"\n")
    start = newest_first[-1].start
    return Stretch(epoch, start, end, lines + 1 if start < end else 0)


def _read(segment: Segment, start: int, limit: int) -> bytes:
    with suppress(FileNotFoundError), open(segment.path, "rb", opener=without_following) as file:
        return os.pread(file.fileno(), limit, start - segment.start)
    return b""
