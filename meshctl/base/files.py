"""Changes to files that outlast a crash."""

import os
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


def write_durably(path: Path, data: bytes) -> None:
    """The file is whole, old or new, after any crash."""
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_directory(path.parent)
