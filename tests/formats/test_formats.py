"""What each released format stored must open whole. Never change a fixture; add a folder for a new format.

`mesh.tar.gz` is an SQLite store and three data directories, cut off in the middle of a handoff from b to c.
`records.json` is every field of every record in that store, defaults included.
"""

import json
import tarfile
from pathlib import Path

import msgspec
import pytest

from meshctl.model import codec
from tests.support.mesh import Mesh, wait_for

FIXTURES = sorted(Path(__file__).parent.glob("v*"))


def all_fields(value):
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: all_fields(each) for key, each in value.items()}
    return [all_fields(each) for each in value] if isinstance(value, tuple | list) else value


def as_known_to(stored, read):
    """`read` without the fields that have been added since."""
    if isinstance(stored, dict) and isinstance(read, dict):
        return {key: as_known_to(stored[key], read[key]) for key in stored if key in read}
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [as_known_to(*pair) for pair in zip(stored, read, strict=True)]
    return read


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def old(request, tmp_path):
    with tarfile.open(request.param / "mesh.tar.gz") as archive:
        archive.extractall(tmp_path, filter="tar")
    with Mesh(f"sqlite://{tmp_path}/store.db", tmp_path, "fixture") as mesh:
        yield mesh, json.loads((request.param / "records.json").read_text())
    print(mesh.logs())


def test_the_present_format_has_a_fixture():
    assert f"v{codec.PLAIN}" in [path.name for path in FIXTURES]


def test_every_record_reads_as_it_was_written(old):
    mesh, stored = old
    doc = mesh.doc()
    read = {key: all_fields(entry.record) for key, entry in doc.entries.items()} | {"notes": all_fields(mesh.notes())}
    assert not doc.unreadable and as_known_to(stored, read) == stored


def test_agents_carry_on_from_where_it_was_cut_off(old):
    mesh, _ = old
    mesh.start("a", "b", "c")
    holder = mesh.running("diary").holder
    starts = mesh.state_dir(holder, "diary") / "starts"
    wait_for(lambda: starts.read_text().split() == ["a", "b", holder])
    status = mesh.status()
    assert status["paused"] and status["members"]["a"]["cordoned"]
    assert status["programs"]["once"]["instances"][0]["state"] == "done"
    assert (mesh.state_dir("a", "once") / "runs").read_text() == "ran\n"
    assert (mesh.state_dir("a", "diary") / "starts").read_text() == "a\n"
