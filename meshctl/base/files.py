"""Changes to files that outlast a crash."""

import os
from functools import partial
from pathlib import Path


def sync_directory(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def make_directories(path: Path, mode: int | None = None) -> None:
    """Make `path` and its missing parents, durably. A `mode` holds whatever the umask."""
    if not path.is_dir():
        make_directories(path.parent, mode)
        path.mkdir(exist_ok=True)
        if mode is not None:
            path.chmod(mode)
        sync_directory(path.parent)


def write_durably(path: Path, data: bytes, *, secret: bool = False) -> None:
    """The file is whole, old or new, after any crash. A `secret` one is never readable by others."""
    draft = path.with_name(f".{path.name}.new")
    if secret:
        draft.unlink(missing_ok=True)
    with open(draft, "xb" if secret else "wb", opener=partial(os.open, mode=0o600 if secret else 0o666)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_directory(path.parent)
