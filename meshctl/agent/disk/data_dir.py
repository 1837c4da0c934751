"""A member's data directory: one agent at a time, and the id that tells this member from another of its name."""

import errno
import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from meshctl.base.files import make_directories, write_durably
from meshctl.model.errors import BadInput, MeshError, NewerFormat

FORMAT = 1
LOCK_FILE = "agent.lock"
MEMBER_FILE = "member.json"
# Programs of other users must reach their own state, and list nothing else.
PASSABLE = 0o711


class _Format(msgspec.Struct):
    format: int


class _Membership(_Format):
    mesh: str
    name: str
    id: str


@contextmanager
def occupy(data_dir: Path, mesh: str, name: str) -> Iterator[str]:
    """Yields the member's id."""
    try:
        make_directories(data_dir, PASSABLE)
        lock = open_lock(data_dir)
    except OSError as error:
        raise BadInput(f"--data-dir: cannot use {data_dir}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MeshError(f"another agent is using {data_dir}") from None
        with suppress(OSError):  # programs must be able to leave a disk that is full or read-only
            os.pwrite(lock, b"%10d\n" % os.getpid(), 0)
        yield _member_id(data_dir / MEMBER_FILE, mesh, name)
    finally:
        os.close(lock)


def open_lock(data_dir: Path) -> int:
    try:
        return os.open(data_dir / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        if error.errno != errno.EROFS or not (data_dir / LOCK_FILE).exists():
            raise
    return os.open(data_dir / LOCK_FILE, os.O_RDONLY)


def _member_id(path: Path, mesh: str, name: str) -> str:
    if not path.exists():
        try:
            write_durably(path, msgspec.json.encode(_Membership(FORMAT, mesh, name, secrets.token_hex(16))))
        except OSError as error:
            raise BadInput(f"--data-dir: cannot use {path.parent}: {error.strerror}") from None
    data = path.read_bytes()
    try:
        if (found := msgspec.json.decode(data, type=_Format).format) > FORMAT:
            raise NewerFormat(f"{path} has format {found}, and this meshctl reads up to {FORMAT}: upgrade meshctl")
        membership = msgspec.json.decode(data, type=_Membership)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise MeshError(f"{path} cannot be read: {error}") from None
    if (membership.mesh, membership.name) != (mesh, name):
        owner = f"member {membership.name} of mesh {membership.mesh}"
        raise BadInput(f"--data-dir: {path.parent} belongs to {owner}, not to {name} of {mesh}")
    return membership.id
