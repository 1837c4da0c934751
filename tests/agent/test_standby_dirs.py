from itertools import count

from meshctl.agent.disk.standby_dirs import StandbyDirs
from meshctl.model.copies import STANDBY, Copy
from tests.fakes.disk import FakeDisk
from tests.fakes.life import Died
from tests.fakes.timeline import Timeline

UNIT = ("app:0", "db:0", "log:0")


def copies_at(second):
    return [Copy(id, STANDBY, "lineage", 1, instant=(0, 1, second), taken_at=second) for id in UNIT]


def with_a_copy():
    dirs = StandbyDirs(disk := FakeDisk(Timeline(0)), "/data")
    for id in UNIT:
        dirs.open(id)
        for tree in ("first", "second"):
            disk.make_private_dir(dirs.state(id, tree), None)
    dirs.commit(copies_at(1.0), "second")
    return disk, dirs


def test_a_units_copies_are_of_one_instant_wherever_a_commit_is_cut():
    found = []
    for steps in count():
        disk, dirs = with_a_copy()

        def die(left=iter(range(steps))):  # noqa: B008
            if next(left, None) is None:
                raise Died

        disk.before_change = die
        try:
            dirs.commit(copies_at(2.0), "first")
            break
        except Died:
            disk.before_change = lambda: None
        found.append(before := [dirs.read(id) for id in UNIT])
        dirs.open(UNIT[-1])
        assert [dirs.read(id) for id in UNIT] == before
    old, new = ([(copy, tree) for copy in copies_at(at)] for at, tree in ((1.0, "second"), (2.0, "first")))
    assert found == [old, *[new] * (len(UNIT) + 1)]


def test_a_label_whose_tree_has_vanished_does_not_name_the_next_one():
    disk, dirs = with_a_copy()
    disk.remove(dirs.state("db:0", "second"))
    dirs.open("db:0")
    disk.make_private_dir(dirs.state("db:0", "second"), None)
    assert dirs.read("db:0") is None and dirs.read("app:0")
