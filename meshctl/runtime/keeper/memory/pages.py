"""Leaving out of a dump the pages that an earlier dump has, as CRIU does itself only where the kernel tracks them.

A dump has a process's pages end to end in one file, so one new page shifts the rest, and a copy would send them all
again. Here they are compared by address. `pagemap-PID.img` lists them: two magic words, and then messages in Protocol
Buffers, each after its length. The first names the file of pages, and each of the others is a run of pages.
"""

import bisect
import contextlib
import mmap
import os
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

PAGE = os.sysconf("SC_PAGE_SIZE")
_CHUNK = 16 * PAGE
_MAGIC_BYTES = 8
_PAGES_ID = _ADDRESS = 1  # the numbers of the fields
_COUNT, _FLAGS, _LONG_COUNT = 2, 4, 5
_IN_PARENT, _PRESENT = 1, 4


class _Run(NamedTuple):
    address: int
    size: int
    offset: int  # in the file of pages
    fields: dict[int, int]


class _Map(NamedTuple):
    head: bytes
    pages: str
    runs: list[_Run]


def leave_out(new: str, base: str) -> bool:
    """Returns False, with nothing changed, if most has changed, or if the files are not as this module knows them."""
    names = sorted(name for name in os.listdir(base) if re.fullmatch(r"pagemap-\d+\.img", name))
    try:
        pairs = {name: (_read(new, name), _read(base, name)) for name in names if os.path.exists(f"{new}/{name}")}
    except (ValueError, LookupError, FileNotFoundError):
        return False
    dumped = sum(entry.stat().st_size for entry in os.scandir(new))
    room = sum(os.path.getsize(ours.pages) for ours, _ in pairs.values()) - dumped // 2
    drafts: list[str] = []
    for name, (ours, theirs) in pairs.items():
        drafts += f"{new}/{name}", ours.pages
        with open(f"{new}/{name}.less", "wb") as listing, open(f"{ours.pages}.less", "wb", 1 << 20) as kept:
            if (room := _write_changed(ours, theirs, listing, kept, room)) < 0:
                break
    is_worth_it = bool(pairs) and room >= 0
    for path in drafts:
        os.rename(f"{path}.less", path) if is_worth_it else os.unlink(f"{path}.less")
    return is_worth_it


def _write_changed(ours: _Map, theirs: _Map, listing: BinaryIO, kept: BinaryIO, room: int) -> int:
    """Returns what is left of `room`, and gives up when that is nothing."""
    listing.write(ours.head)
    with open(ours.pages, "rb") as new, _mapped(theirs.pages) as old:
        for run in ours.runs:
            spans: list[list[int]] = []  # address, size, flags
            for address, size, changed in _compare(run, new.fileno(), theirs.runs, old):
                if (room := room - kept.write(changed)) < 0:
                    return room
                flags = run.fields[_FLAGS] if changed else _IN_PARENT
                if spans and spans[-1][2] == flags:
                    spans[-1][1] += size
                else:
                    spans.append([address, size, flags])
            for address, size, flags in spans:
                counts = {field: size // PAGE for field in (_COUNT, _LONG_COUNT) if field in run.fields}
                listing.write(_encode({_ADDRESS: address, _FLAGS: flags} | counts))
    return room


def _compare(run: _Run, new: int, earlier: list[_Run], old: memoryview) -> Iterator[tuple[int, int, bytes]]:
    """Spans in order, each with its content if that has changed."""
    address, end = run.address, run.address + run.size
    while address < end:
        index = bisect.bisect_right(earlier, address, key=lambda each: each.address + each.size)
        other = earlier[index] if index < len(earlier) else _Run(end, 0, 0, {})
        is_known = other.address <= address
        size = min(end, address + _CHUNK, other.address + other.size * is_known) - address
        now = os.pread(new, size, run.offset + address - run.address)
        start = other.offset + address - other.address
        # Unlike ==, `startswith` compares with a view as one block.
        if not is_known or now.startswith(old[start : start + size]):
            yield address, size, b"" if is_known else now
        else:
            for at in range(0, size, PAGE):
                is_same = now.startswith(old[start + at : start + at + PAGE], at)
                yield address + at, PAGE, b"" if is_same else now[at : at + PAGE]
        address += size


@contextlib.contextmanager
def _mapped(path: str) -> Iterator[memoryview]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages, memoryview(pages) as view:
        yield view


def _read(folder: str, name: str) -> _Map:
    with open(f"{folder}/{name}", "rb") as file:
        data = file.read()
    head, at = _decode(data, _MAGIC_BYTES)
    found, offset = _Map(data[:at], f"{folder}/pages-{head[_PAGES_ID]}.img", []), 0
    while at < len(data):
        fields, at = _decode(data, at)
        if fields.keys() - {_ADDRESS, _COUNT, _FLAGS, _LONG_COUNT} or not fields[_FLAGS] & _PRESENT:
            raise ValueError(name)
        size = fields.get(_LONG_COUNT, fields[_COUNT]) * PAGE
        found.runs.append(_Run(fields[_ADDRESS], size, offset, fields))
        offset += size
    if not offset or offset != os.path.getsize(found.pages):
        raise ValueError(name)
    return found


def _decode(data: bytes, at: int) -> tuple[dict[int, int], int]:
    """A message whose fields are all numbers, and where it ends."""
    end = at + 4 + int.from_bytes(data[at : at + 4], "little")
    numbers, number, shift = [], 0, 0
    for byte in data[at + 4 : end]:
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            numbers.append(number)
            number = shift = 0
    if any(tag & 7 for tag in numbers[::2]):
        raise ValueError("a field is not a number")
    return {tag >> 3: value for tag, value in zip(numbers[::2], numbers[1::2], strict=True)}, end


def _encode(fields: dict[int, int]) -> bytes:
    message = bytearray()
    for number in (each for field, value in sorted(fields.items()) for each in (field << 3, value)):
        while number > 127:
            message.append(number & 127 | 128)
            number >>= 7
        message.append(number)
    return len(message).to_bytes(4, "little") + message
