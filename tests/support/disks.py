"""Small real disks."""

import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def tmpfs(path, mib, *, lazy=False):
    """Unless it is `lazy`, unmounting fails if a descriptor has leaked."""
    path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mib}m", "tmpfs", path]).returncode:
        pytest.skip("FULL DISKS NOT TESTED: this needs the right to mount")
    try:
        yield path
    finally:
        subprocess.run(["umount", *["--lazy"] * lazy, path], check=True)
