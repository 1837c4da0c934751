import os
import shutil

import pytest
from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.members import Member, Site
from meshctl.model.programs import Instance
from meshctl.probe.site import site_of
from meshctl.sched.members.sites import what_differs, what_is_at_stake

MEMBER = Member("a", "id", 4, 1 << 30, data_dir="/data")
THERE = Site("a", "machine", "hardware", "/data", 7, 1000, "boot/1")
REBOOTED = replace(THERE, mount="next boot/2")
ACTIVE = Instance("db", 0, "L", "a", 1, has_state=True, active=True)


def document(*records):
    return Document(Change(record.key, record, revision) for revision, record in enumerate(records, 1))


@pytest.mark.parametrize(
    ("here", "differs"),
    [
        (REBOOTED, None),
        (replace(REBOOTED, hardware=None, born_ns=None), None),
        (replace(THERE, machine="renewed", path="/renamed"), None),
        (replace(REBOOTED, machine="other"), "another machine"),
        (replace(REBOOTED, hardware="other"), "another machine"),
        (replace(REBOOTED, born_ns=2000), "another directory"),
        (replace(REBOOTED, born_ns=None, inode=8), "another directory"),
        (replace(THERE, mount="boot/2", path="/snapshot"), "another directory"),
    ],
)
def test_a_site_differs_only_by_what_a_reboot_keeps(here, differs):
    found = what_differs(document(MEMBER, THERE), MEMBER, here)
    assert differs in found if differs else found is None


@pytest.mark.parametrize(
    ("records", "bookmark", "at_stake"),
    [
        ((MEMBER, THERE, ACTIVE), 2, "db:0 may still be running there"),
        ((MEMBER, replace(THERE, stopped=True), ACTIVE), 2, None),
        ((MEMBER, THERE, replace(ACTIVE, active=False)), 2, None),
        ((MEMBER, THERE, replace(ACTIVE, active=False)), 1, "the state of db:0 may be newer there"),
        ((MEMBER, THERE), 0, None),
        ((THERE, MEMBER, ACTIVE), 0, None),  # it has since joined as 0.1.0
    ],
)
def test_what_a_copy_would_put_at_stake(records, bookmark, at_stake):
    assert what_is_at_stake(document(*records), "a", bookmark) == at_stake


def test_a_real_directory_keeps_its_site_until_a_copy_takes_its_place(tmp_path):
    (data := tmp_path / "data").mkdir()
    doc = document(MEMBER, replace(site_of("a", data), mount="an earlier boot"))
    (data / "file").touch()
    os.chmod(data, 0o711)
    assert what_differs(doc, MEMBER, site_of("a", data)) is None
    shutil.copytree(data.rename(tmp_path / "original"), data)
    assert "another directory" in what_differs(doc, MEMBER, site_of("a", data))
