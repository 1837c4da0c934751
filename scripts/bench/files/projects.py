"""A student's folder, and timing commands on it."""

import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support.mesh import Mesh

MIB = 1 << 20


def project(root: Path, mib: int, small_files: int) -> Path:
    """The small files take 4 KiB each, and one file of data the rest."""
    (root / "src").mkdir(parents=True)
    for number in range(small_files):
        (root / "src" / f"part{number}.txt").write_bytes(os.urandom(4096))
    (root / "data.bin").write_bytes(os.urandom(mib * MIB - small_files * 4096))
    return root


def timed(*command: object, **options: object) -> tuple[float, str]:
    began = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.monotonic() - began, done.stdout


def meshctl(mesh: Mesh, *arguments: object, cwd: Path | None = None) -> tuple[float, str]:
    return timed(Path(sys.executable).with_name("meshctl"), *arguments, env=mesh.env, cwd=cwd)
