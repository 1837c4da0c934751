"""Whose the files are: on a target whose accounts have other numbers, and after a change of `user`."""

import os
import struct

import pytest

from meshctl.agent.disk.system import SystemDisk
from meshctl.transfer.attributes import apply_attributes
from meshctl.transfer.hand_over import hand_over
from meshctl.transfer.messages import Attributes, Offer
from meshctl.transfer.owners import Owners

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to give files away")


def owners(theirs, ours):
    return Owners.of(Offer(b"", True, 0, 0, 0, (0, 0), [], [], theirs), None, ours)


def acl(*entries):
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def owner_of(path):
    return path.lstat().st_uid, path.lstat().st_gid


def test_only_the_programs_user_changes_number_and_no_two_users_merge():
    there, back = owners((10, 11), (20, 21)), owners((20, 21), (10, 11))
    files = [(10, 11), (20, 21), (0, 0), (10, 0), (30, 31)]
    assert [there.local(*each) for each in files] == [(20, 21), (10, 11), (0, 0), (20, 0), (30, 31)]
    assert [back.local(*there.local(*each)) for each in files] == files
    assert owners(None, (20, 21)).local(10, 11) == (10, 11)


@pytest.mark.parametrize(
    ("sent_by", "account", "sole", "keeps"),
    [((10, 11), (20, 21), None, True), ((0, 0), (20, 21), None, False), ((10, 0), (20, 21), None, False),
     ((0, 0), None, (0, 0), False), ((10, 11), None, (20, 21), False)],
)  # fmt: skip
def test_with_roles_no_file_arrives_that_gives_more_rights_than_the_programs_user_has(
    tmp_path, sent_by, account, sole, keeps
):
    offer = Offer(b"", True, 0, 0, 0, (0, 0), [], [], (10, 11))
    sets_uid = struct.pack("<5I", 0x2000001, 1 << 7, 0, 0, 0)
    wanted = Attributes(0o6755, *sent_by, (0, 0), (0, 0), {b"security.capability": sets_uid})
    with open(tmp_path / "tool", "w") as file:
        apply_attributes(file.fileno(), os.fstat(file.fileno()), wanted, Owners.of(offer, sole, account, True))
    assert (tmp_path / "tool").stat().st_mode & 0o7777 == (0o6755 if keeps else 0o755)
    assert "security.capability" not in os.listxattr(tmp_path / "tool")


def test_an_acl_names_the_same_user():
    name, anyone = b"system.posix_acl_access", 2**32 - 1
    sent = {name: acl((1, 7, anyone), (2, 6, 10), (2, 4, 15), (8, 4, 11)), b"user.x": b"\n"}
    wanted = {name: acl((1, 7, anyone), (2, 4, 15), (2, 6, 20), (8, 4, 21)), b"user.x": b"\n"}
    assert owners((10, 11), (20, 21)).local_xattrs(sent) == wanted


def test_a_hand_over_stays_inside_the_tree_and_leaves_no_set_uid_file(tmp_path):
    (state := tmp_path / "state").mkdir()
    (state / "folder").mkdir()
    for name in ("state/folder/file", "state/tool", "state/anothers", "outside", "shared"):
        (tmp_path / name).touch()
    (state / "link").symlink_to(tmp_path / "outside")
    (state / "second-name").hardlink_to(state / "folder/file")
    (state / "shared").hardlink_to(tmp_path / "shared")
    for path in tmp_path.rglob("*"):
        os.lchown(path, *((30, 31) if path.name == "anothers" else (10, 11)))
    (state / "tool").chmod(0o4755)
    hand_over(state, (0, 0))
    kept = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if owner_of(path) != (0, 0)}
    assert kept == {"outside", "shared", "state/shared", "state/anothers"}
    assert (state / "tool").stat().st_mode & 0o7777 == 0o755


def test_root_takes_state_back_only_from_the_programs_former_user(tmp_path):
    os.chown(tmp_path, 999, 999)  # as an image's entry point does
    SystemDisk().hand_over(str(tmp_path), None, "nobody")
    assert owner_of(tmp_path) == (999, 999)
    SystemDisk().hand_over(str(tmp_path), "nobody", None)
    assert owner_of(tmp_path)[0] == 65534
    SystemDisk().hand_over(str(tmp_path), None, "nobody")
    assert owner_of(tmp_path) == (0, 0)
