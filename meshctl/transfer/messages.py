"""What the two sides of a pass say.

sender    Progress* Offer
receiver  Resume, if its copy is as the offered pass left it; else Have* Listed
sender    Start, changes with Progress between them, then End
receiver  Synced

Paths are relative to the root, which is b"". The sender never waits between Resume or Listed and End.
"""

from typing import Annotated

import msgspec

MAX_PATH_BYTES = 32 << 10
MAX_LISTED = 100

Size = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
Id = Annotated[int, msgspec.Meta(ge=0, lt=(1 << 32) - 1)]
Name = Annotated[bytes, msgspec.Meta(max_length=MAX_PATH_BYTES)]
Time = tuple[Annotated[int, msgspec.Meta(ge=-(1 << 62), le=1 << 62)], Annotated[int, msgspec.Meta(ge=0, lt=10**9)]]


class Attributes(msgspec.Struct, array_like=True, gc=False):
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o7777)]
    uid: Id
    gid: Id
    atime: Time
    mtime: Time
    xattrs: dict[bytes, bytes]


class _Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Progress(_Message):
    read_bytes: Size


class Offer(_Message):
    after: bytes  # The token of the last pass that the sender saw end.
    final: bool
    entries: Size
    total_bytes: Size
    disk_bytes: Size
    user: tuple[Id, Id]
    owners: list[tuple[Id, Id]]
    unreadable: list[str]
    account: tuple[Id, Id] | None = None  # Of the program's user; 0.1.0 does not say.


class Resume(_Message):
    pass


class Have(_Message):
    """An entry of the staged copy or the basis. A long list of pieces takes several."""

    path: Name
    kind: int
    in_basis: bool
    pieces: bytes


class Listed(_Message):
    pass


class Start(_Message):
    read_bytes: Size


class Remove(_Message):
    path: Name


class MakeDirectory(_Message):
    path: Name


class FinishDirectory(_Message):
    path: Name
    attributes: Attributes


class Symlink(_Message):
    path: Name
    target: Name
    attributes: Attributes


class HardLink(_Message):
    path: Name
    original: Name


class OpenFile(_Message):
    path: Name
    fresh: bool


class Write(_Message):
    pieces: bytes
    data: memoryview


class Reuse(_Message):
    """Take these pieces from the same file of the basis."""

    pieces: bytes


class Punch(_Message):
    start: Size
    end: Size


class CloseFile(_Message):
    size: Size
    attributes: Attributes


class End(_Message):
    skipped: list[str]


class Synced(_Message):
    token: bytes


Message = (
    Progress
    | Offer
    | Resume
    | Have
    | Listed
    | Start
    | Remove
    | MakeDirectory
    | FinishDirectory
    | Symlink
    | HardLink
    | OpenFile
    | Write
    | Reuse
    | Punch
    | CloseFile
    | End
    | Synced
)
