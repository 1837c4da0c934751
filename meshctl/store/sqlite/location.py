"""Whether a SQLite store lies where other machines can open it too, as in a home directory on NFS."""

import os
from pathlib import Path

import psutil

from meshctl.store.settings import StoreSettings

_SHARED = ("nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "lustre", "gpfs", "beegfs", "fuse.sshfs", "fuse.glusterfs")


def sharing_risk(settings: StoreSettings) -> tuple[str, str] | None:
    """What is wrong, and how to mend it. SQLite's write-ahead log needs memory that all its users share."""
    if settings.scheme != "sqlite" or (kind := _filesystem_of(os.path.realpath(settings.path))) not in _SHARED:
        return None
    return (
        f"the SQLite store {settings.path} is on {kind}, and is corrupted if a second machine opens it",
        "name a file on a local disk with --store sqlite:///PATH; for several machines, use etcd",
    )


def _filesystem_of(path: str) -> str | None:
    """Of two mounts at one place, as an automounter leaves them, the later counts."""
    mounts = psutil.disk_partitions(all=True)
    above = [each for each in mounts if Path(path).is_relative_to(each.mountpoint)]
    return max(reversed(above), key=lambda each: len(each.mountpoint)).fstype if above else None
