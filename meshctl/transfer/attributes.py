"""Reads and reproduces modes, owners, times and extended attributes."""

import errno
import os
import stat

import msgspec
from xxhash import xxh3_128_intdigest

from meshctl.transfer.messages import Attributes, Time
from meshctl.transfer.owners import Owners
from meshctl.transfer.tree import shown

# Each machine's own policy sets these.
_LOCAL_XATTRS = frozenset({"security.selinux", "security.ima", "security.evm", "security.SMACK64"})
# A filesystem's own, which no other can hold.
_PRIVATE_PREFIXES = ("btrfs.", "bcachefs.", "bcachefs_effective.", "ceph.", "lustre.", "system.nfs4", "system.cifs_")

# An open file or directory, or the path of a symlink.
Target = int | bytes


def symlink_target(parent: int, name: bytes) -> Target:
    """The xattr calls take no directory descriptor, so it goes into the path."""
    return b"/proc/self/fd/%d/%s" % (parent, name)


def read_attributes(target: Target, status: os.stat_result) -> Attributes:
    xattrs = {}
    for name in sorted(_xattr_names(target)):
        try:
            xattrs[os.fsencode(name)] = os.getxattr(target, name, follow_symlinks=isinstance(target, int))
        except OSError as error:
            if error.errno != errno.ENODATA:
                raise
    atime, mtime = divmod(status.st_atime_ns, 10**9), divmod(status.st_mtime_ns, 10**9)
    return Attributes(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, atime, mtime, xattrs)


def summarize(attributes: Attributes, extra: int | bytes = 0) -> int:
    """Changes with anything but the access time: being read is not a change."""
    fields = attributes.mode, attributes.uid, attributes.gid, attributes.mtime, attributes.xattrs, extra
    return xxh3_128_intdigest(msgspec.msgpack.encode(fields))


def xattr_bytes(attributes: Attributes) -> int:
    return sum(len(name) + len(value) + 8 for name, value in attributes.xattrs.items()) if attributes.xattrs else 0


def apply_attributes(target: Target, status: os.stat_result, wanted: Attributes, owners: Owners) -> None:
    """In this order because a new owner clears set-id bits and capabilities, and an ACL sets the mode."""
    is_open, wanted = isinstance(target, int), owners.made_safe(wanted, is_folder=stat.S_ISDIR(status.st_mode))
    owner = owners.local(wanted.uid, wanted.gid)
    if owner != (status.st_uid, status.st_gid):
        os.chown(target, *owner, follow_symlinks=is_open)
    present = _xattr_names(target)
    if present or wanted.xattrs:
        if is_open and not status.st_mode & stat.S_IWUSR:
            os.chmod(target, stat.S_IRWXU)
        _replace_xattrs(target, present, owners.local_xattrs(wanted.xattrs))
    if is_open:
        os.chmod(target, wanted.mode)
    os.utime(target, ns=(_nanoseconds(wanted.atime), _nanoseconds(wanted.mtime)), follow_symlinks=is_open)


def _nanoseconds(time: Time) -> int:
    return time[0] * 10**9 + time[1]


def _xattr_names(target: Target) -> list[str]:
    try:
        names = os.listxattr(target, follow_symlinks=isinstance(target, int))
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return []
        raise
    return [name for name in names if _travels(name)]


def _travels(name: str) -> bool:
    return name not in _LOCAL_XATTRS and not name.startswith(_PRIVATE_PREFIXES)


def _replace_xattrs(target: Target, present: list[str], wanted: dict[bytes, bytes]) -> None:
    follow = isinstance(target, int)
    for stale in present:
        if os.fsencode(stale) not in wanted:
            os.removexattr(target, stale, follow_symlinks=follow)
    # ACLs go last: they may take away the right to set the others.
    for name in sorted(wanted, key=lambda name: name.startswith(b"system.")):
        if not _travels(os.fsdecode(name)):  # 0.1.0 sends a filesystem's own
            continue
        try:
            os.setxattr(target, name, wanted[name], follow_symlinks=follow)
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror} (extended attribute {shown(name)})") from error
