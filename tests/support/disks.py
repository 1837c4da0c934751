"""Small real disks."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

from meshctl.runtime.keeper.files import overflow_of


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


class Ext4:
    """A filesystem in an image. It commits its journal only when it is asked to."""

    def __init__(self, image, path):
        self.image, self.path = image, path

    def fill(self):
        with open(self.path / "filler", "ab", buffering=0) as file:
            for size in (1 << 20, 1 << 10):
                with pytest.raises(OSError, match="No space"):
                    while True:
                        os.posix_fallocate(file.fileno(), file.seek(0, os.SEEK_END), size)

    def free(self):
        (self.path / "filler").unlink()

    def fail(self):
        """It turns read-only as after an I/O error, whoever has files open."""
        subprocess.run(["mount", "-o", "remount,abort", self.path], check=True)
        with suppress(OSError):
            (self.path / "noticed").touch()

    @contextmanager
    def after_a_power_cut(self):
        """Yields the root of what the disk would hold if the power went now."""
        image = shutil.copyfile(self.image, f"{self.image}.cut")
        with _mounted(image, self.path.with_name(f"{self.path.name}.cut")) as path:
            yield path


@contextmanager
def ext4(path, mib=32):
    with open(image := f"{path}.img", "wb") as file:
        file.truncate(mib << 20)
    if not shutil.which("mkfs.ext4"):
        pytest.skip("FAILING DISKS NOT TESTED: this needs mkfs.ext4")
    subprocess.run(["mkfs.ext4", "-q", "-m", "0", image], check=True)
    with _mounted(image, path):
        try:
            yield Ext4(image, path)
        finally:
            for keeper in (*path.glob("keeper"), *path.glob("*/keeper")):
                shutil.rmtree(overflow_of(str(keeper)), ignore_errors=True)


@contextmanager
def with_reflinks(kind, path, mib=400, options="defaults"):
    """`kind` is xfs or btrfs."""
    if not shutil.which(f"mkfs.{kind}"):
        pytest.skip(f"REFLINKS NOT TESTED: this needs mkfs.{kind}")
    with open(image := f"{path}.img", "wb") as file:
        file.truncate(mib << 20)
    try:
        subprocess.run([f"mkfs.{kind}", "-q", image], check=True, capture_output=True)
        with _mounted(image, path, options):
            yield path
    finally:
        os.unlink(image)


@contextmanager
def _mounted(image, path, options="errors=remount-ro,commit=600"):
    path.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-o", f"loop,{options}", image, path]).returncode:
        pytest.skip("FAILING DISKS NOT TESTED: this needs the right to mount")
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
