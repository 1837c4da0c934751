"""Whether this machine can hold an offered tree, found out before any data moves."""

import os
import secrets
from pathlib import Path

from meshctl.model.errors import MeshError
from meshctl.peer.wire import printable
from meshctl.transfer.messages import Offer
from meshctl.transfer.owners import Owners
from meshctl.transfer.tree import Tree, tree_bytes

_SPARED_BYTES = 2 << 20


class CannotReceive(MeshError):
    """The tree cannot be copied here. `short_bytes` is how much space is missing, if that is the cause."""

    def __init__(self, message: str, short_bytes: int = 0, *, by_peer: bool = False) -> None:
        super().__init__(message)
        self.short_bytes, self.by_peer = short_bytes, by_peer


def check_readable(offer: Offer) -> None:
    if offer.unreadable:
        raise CannotReceive(f"the source's agent may not read {printable(', '.join(offer.unreadable))}", by_peer=True)


def check_space(tree: Tree, offer: Offer, staged_bytes: int, staged_entries: int) -> None:
    disk = os.fstatvfs(tree.root)
    needed, free = offer.disk_bytes - staged_bytes, disk.f_bavail * disk.f_frsize
    # A filesystem with no limit reports a total of 0.
    if disk.f_blocks and needed > free:
        sizes = f"{needed / 2**20:,.1f} MiB more, and {free / 2**20:,.1f} MiB is free"
        raise CannotReceive(f"too little space on the target: the state needs {sizes}", needed - free)
    if disk.f_files and offer.entries - staged_entries > disk.f_favail:
        raise CannotReceive(f"too few inodes on the target: {offer.entries} files, and {disk.f_favail} free")


def room_for_twin(tree: Tree, offer: Offer, twin: Path) -> int:
    """What it takes to make that equal too, and not leave the disk full. With room to spare, it is not measured."""
    disk = os.fstatvfs(tree.root)
    if disk.f_bavail * disk.f_frsize > 2 * offer.disk_bytes + _SPARED_BYTES:
        return 0
    growth = offer.disk_bytes - tree_bytes(twin)
    return growth + _SPARED_BYTES if growth > 0 else 0


def check_owners(tree: Tree, offer: Offer, owners: Owners) -> None:
    """Tries each owner on a scratch file: even root may be refused, in a user namespace or on NFS."""
    name = f".meshctl-{secrets.token_hex(8)}"
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=tree.root)
    try:
        os.unlink(name, dir_fd=tree.root)
        for uid, gid in offer.owners:
            try:
                os.chown(fd, *owners.local(uid, gid))
            except OSError as error:
                cause = f"the target's agent (uid {os.geteuid()}) cannot give files to {uid}:{gid}: {error.strerror}"
                raise CannotReceive(cause) from error
    finally:
        os.close(fd)
