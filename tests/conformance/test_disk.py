"""What every Disk promises, alone and under the real StateDirs."""

import os
import subprocess

import pytest

from meshctl.agent.disk.state_dirs import UNKNOWN_LINEAGE, StateDirs
from meshctl.agent.disk.system import SystemDisk
from meshctl.model.copies import CURRENT, INCOMING, Copy
from tests.fakes.disk import FakeDisk
from tests.support.disks import ext4, tmpfs


@pytest.fixture
def disk(time):
    return FakeDisk(time) if time else SystemDisk()


@pytest.fixture
def root(disk, tmp_path):
    disk.make_dirs(path := f"{tmp_path}/data")
    return path


def test_what_is_absent_reads_as_nothing(disk, root):
    disk.write(f"{root}/file", b"x")
    for path in (f"{root}/absent", f"{root}/absent/below", f"{root}/file/below"):
        assert (disk.names_in(path), disk.read(path), disk.read_mark(path)) == ([], None, None)
        assert not disk.is_dir(path) and disk.size_of(path) == 0
    disk.remove(f"{root}/absent")
    disk.unmark(f"{root}/absent")


def test_files_and_marks_are_replaced_whole(disk, root):
    for value in ("first", "second"):
        disk.write(f"{root}/file", value.encode())
        disk.mark(f"{root}/mark", value)
    assert (disk.read(f"{root}/file"), disk.read_mark(f"{root}/mark")) == (b"second", "second")
    assert sorted(disk.names_in(root)) == ["file", "mark"] and disk.marked_at(f"{root}/mark") >= 0
    disk.unmark(f"{root}/mark")
    assert disk.names_in(root) == ["file"]


def test_nothing_is_made_below_a_directory_that_is_not_there(disk, root):
    absent = f"{root}/absent/x"
    for change in (
        lambda: disk.write(absent, b""),
        lambda: disk.mark(absent, "x"),
        lambda: disk.unmark(absent),
        lambda: disk.marked_at(absent),
        lambda: disk.make_private_dir(absent, None),
        lambda: disk.rename(absent, f"{root}/y"),
        lambda: disk.sync(f"{root}/absent"),
    ):
        with pytest.raises(FileNotFoundError):
            change()
    assert disk.names_in(root) == []


def test_a_directory_is_renamed_whole_and_never_over_another(disk, root):
    for name in "ab":
        disk.make_dirs(f"{root}/{name}/below")
        disk.write(f"{root}/{name}/below/file", name.encode())
    with pytest.raises(OSError, match="not empty"):
        disk.rename(f"{root}/a", f"{root}/b")
    with pytest.raises(FileExistsError):
        disk.make_private_dir(f"{root}/a", None)
    disk.rename(f"{root}/a", f"{root}/c")
    assert disk.read(f"{root}/c/below/file") == b"a" and not disk.is_dir(f"{root}/a")


def test_only_remove_takes_what_is_not_empty(disk, root):
    disk.make_dirs(f"{root}/a/b")
    disk.remove_if_empty(f"{root}/a")
    assert disk.is_dir(f"{root}/a/b")
    disk.remove_if_empty(f"{root}/a/b")
    assert disk.names_in(f"{root}/a") == []
    disk.make_dirs(f"{root}/a/b")
    disk.remove(f"{root}/a")
    assert disk.names_in(root) == []


def test_a_copy_leaves_and_comes_back(disk, root):
    dirs, id = StateDirs(disk, root), "p:0"
    dirs.create(id, "l", 1, None)
    dirs.seal(id, "m1")
    assert dirs.copies(id) == {CURRENT: Copy(id, CURRENT, "l", 1, sealing="m1")}
    dirs.keep(id, "m1")
    dirs.stage(id, "l", 3, "m2")
    assert dirs.copies(id)[INCOMING] == Copy(id, INCOMING, "l", 3, "m2", intact=False)
    dirs.stage_empty(id, None)
    dirs.mark_verified(id)
    dirs.install(id)
    assert dirs.ids() == [id] and dirs.is_empty(id)
    assert (sealed_at := dirs.copies(id)["aside-l-1"].taken_at) > 1e9
    assert dirs.copies(id) == {
        CURRENT: Copy(id, CURRENT, "l", 3, "m2", verified=True),
        "aside-l-1": Copy(id, "aside-l-1", "l", 1, sealed_for="m1", superseded=True, taken_at=sealed_at),
    }
    dirs.adopt(id, "aside-l-1", "l", 4)
    assert dirs.copies(id)[CURRENT] == Copy(id, CURRENT, "l", 4)
    for slot in (CURRENT, "aside-l-3"):
        dirs.discard(id, slot)
    dirs.empty_trash()
    assert dirs.ids() == [] and disk.names_in(f"{root}/trash") == []


def test_state_without_a_label_that_can_be_read_is_kept_as_unknown(disk, root):
    dirs = StateDirs(disk, root)
    dirs.create("p:0", "l", 1, None)
    disk.write(f"{root}/instances/p/0/current/label", b"\xc1")
    dirs.create("p:0", "l", 2, None)
    assert sorted(copy.lineage for copy in dirs.copies("p:0").values()) == ["l", UNKNOWN_LINEAGE]


@pytest.mark.parametrize("agent", ["goes on", "crashes"])
def test_a_copy_is_deleted_from_a_disk_that_has_no_room_for_a_trash(tmp_path, agent):
    with ext4(tmp_path / "data") as disk:
        dirs = StateDirs(SystemDisk(), str(disk.path))
        (disk.path / "member.json").touch()
        dirs.stage("p:0", "l", 2, "m")
        dirs.stage_empty("p:0", None)
        with open(f"{dirs.state('p:0', INCOMING)}/blob", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, 8 << 20)
        disk.fill()
        assert dirs.fault() == "full"
        dirs.discard("p:0", INCOMING)
        if agent == "crashes":
            dirs = StateDirs(SystemDisk(), str(disk.path))
        assert dirs.copies("p:0") == {}
        dirs.empty_trash()
        assert dirs.fault() is None


def test_a_disk_is_known_to_be_read_only_or_out_of_inodes(tmp_path):
    with ext4(tmp_path / "failing") as failing, tmpfs(tmp_path / "small", 8) as small:
        files = [str(root / "file") for root in (failing.path, small)]
        for file in files:
            SystemDisk().write(file, b"")
        assert [SystemDisk().fault(file) for file in files] == [None, None]
        failing.fail()
        subprocess.run(["mount", "-o", "remount,nr_inodes=8", small], check=True)
        assert [SystemDisk().fault(file) for file in files] == ["read-only", "full"]
        subprocess.run(["mount", "-o", "remount,ro", small], check=True)
        assert SystemDisk().fault(files[1]) == "read-only"


@pytest.mark.parametrize("depth", [2, 1100], ids=["plain", "too deep to walk"])
def test_a_synced_tree_outlasts_a_power_cut_and_the_owners_files_are_left_alone(tmp_path, depth):
    with ext4(tmp_path / "data") as disk:
        below = "state"
        for _ in range(depth):
            (disk.path / below).mkdir()
            (disk.path / below / "f").write_text("ours")
            last, below = f"{below}/f", f"{below}/d"
        os.mkfifo(disk.path / "state" / "pipe")
        (disk.path / "owners").write_text("theirs")
        (disk.path / "state" / "link").symlink_to(disk.path / "owners")
        SystemDisk().sync_tree(str(disk.path / "state"))
        with disk.after_a_power_cut() as left:
            assert (left / last).read_text() == (left / "state" / "f").read_text() == "ours"
            assert depth > 2 or (left / "owners").read_text() == ""
