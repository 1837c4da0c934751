import pytest

from meshctl.model.errors import BadInput
from meshctl.model.meshfile import parse_mesh_file, warnings


def parse(keys):
    return parse_mesh_file(f'[programs.p]\ncommand = ["true"]\n{keys}'.encode(), "mesh.toml")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("standbys = 9", "standbys"),
        ("standbys = true", "standbys"),
        ('standbys = 1\nsync_every = "10ms"', "sync_every"),
        ('standbys = 1\nmigrate = "stateless"', "no state to keep"),
        ('standbys = 1\nreplicas = "all"', "belongs to its member"),
        ("standbys = 1\nlockstep = true\ngroup_size = 2", "cannot be synced at one instant"),
        ('standbys = 1\nstandby_require = ["disk=a", "disk=b"]', "no member can have both"),
    ],
)
def test_what_cannot_be_honoured_is_refused(keys, cause):
    with pytest.raises(BadInput, match=cause):
        parse(keys)


def test_labels_without_standbys_are_warned_of():
    assert any("no effect without standbys" in each for each in warnings(parse('standby_require = ["disk=raid"]')))
