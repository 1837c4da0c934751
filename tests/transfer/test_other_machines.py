"""Copies on a Python that lacks a call, and from a filesystem with attributes of its own."""

import errno
import os
import random

import pytest

from meshctl.base import syscalls
from meshctl.transfer.attributes import apply_attributes, read_attributes
from meshctl.transfer.owners import Owners


def test_a_range_is_copied_by_the_kernel_without_pythons_call(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "copy_file_range", raising=False)
    data = random.Random(1).randbytes(10_000)
    (tmp_path / "from").write_bytes(data)
    with open(tmp_path / "from", "rb") as source, open(tmp_path / "to", "wb") as target:
        assert syscalls.copy_range(source.fileno(), target.fileno(), 1000, 5000) == 5000
    assert (tmp_path / "to").read_bytes() == bytes(1000) + data[1000:6000]


@pytest.mark.parametrize("name", ["btrfs.compression", "system.nfs4_acl"])
def test_a_filesystems_own_attributes_are_neither_sent_nor_set(tmp_path, monkeypatch, name):
    def refuse(*_, **__):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "listxattr", lambda *_, **__: [name, "user.kept"])
    monkeypatch.setattr(os, "getxattr", lambda *_, **__: b"value")
    monkeypatch.setattr(os, "setxattr", lambda _, key, *__, **___: key == b"user.kept" or refuse())
    monkeypatch.setattr(os, "removexattr", refuse)
    with open(tmp_path / "file", "wb") as file:
        status = os.fstat(file.fileno())
        attributes = read_attributes(file.fileno(), status)
        assert attributes.xattrs == {b"user.kept": b"value"}
        attributes.xattrs[name.encode()] = b"as 0.1.0 sends it"
        apply_attributes(file.fileno(), status, attributes, Owners())
