"""Reading one file of a bundle. Everything here blocks."""

import hashlib
from collections.abc import Iterator

from meshctl.model.errors import MeshError

CHUNK_BYTES = 128 << 10


class Differs(MeshError):
    """A file does not have the content that its digest names."""


def digest_of_file(fd: int) -> bytes:
    """Closes it."""
    with open(fd, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").digest()


def checked_chunks(fd: int, digest: bytes, otherwise: str) -> Iterator[bytes]:
    """Closes it. Nothing may be used before the last has come without an error."""
    hasher = hashlib.sha256()
    with open(fd, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            hasher.update(chunk)
            yield chunk
    if hasher.digest() != digest:
        raise Differs(otherwise)
