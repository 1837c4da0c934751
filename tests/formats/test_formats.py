"""What each released format stored must open whole. Never change a fixture; add a folder for a new format.

`mesh.tar.gz` is an SQLite store and three data directories, cut off in the middle of a handoff from b to c.
`records.json` is every field of every record in that store, defaults included.
`groups.tar.gz` and `groups.json` are the same for a mesh of groups and jobs; `record.py` describes and makes them.
`record_standbys.py` does so for `standbys.tar.gz` and `standbys.json`, and `record_files.py` for `files.*`.
`record_roles.py` makes `roles.json`.
"""

import json
import tarfile
from pathlib import Path

import pytest

from meshctl.access.certificates import new_authority
from meshctl.access.invitation import read_invitation
from meshctl.cli.joining.etcd_server import server_in
from meshctl.model import codec
from meshctl.model.bundles import is_of_user, read_manifest
from meshctl.model.roles import Grant
from meshctl.model.screening import Screen
from meshctl.sched.standbys.keeping import unheard_standby
from meshctl.store.settings import StoreSettings
from tests.formats.record import all_fields, records_of
from tests.support.mesh import Mesh, wait_for

HERE = Path(__file__).parent
ARCHIVES = sorted(str(path.relative_to(HERE)) for path in HERE.glob("v*/*.tar.gz"))


def as_known_to(stored, read):
    """`read` without the fields that have been added since."""
    if isinstance(stored, dict) and isinstance(read, dict):
        return {key: as_known_to(stored[key], read[key]) for key in stored if key in read}
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [as_known_to(*pair) for pair in zip(stored, read, strict=True)]
    return read


@pytest.fixture(params=ARCHIVES)
def old(request, tmp_path):
    path = HERE / request.param
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path, filter="tar")
    with Mesh(f"sqlite://{tmp_path}/store.db", tmp_path, "fixture") as mesh:
        yield (
            mesh,
            json.loads(path.with_name(path.name.replace("mesh", "records").replace(".tar.gz", ".json")).read_text()),
        )
    print(mesh.logs())


def test_the_present_format_has_a_fixture():
    assert f"v{codec.FORMAT}/groups.tar.gz" in ARCHIVES


def test_every_record_reads_as_it_was_written(old):
    mesh, stored = old
    assert not mesh.doc().unreadable and as_known_to(stored, records_of(mesh)) == stored


@pytest.mark.parametrize("old", [each for each in ARCHIVES if "mesh" in each], indirect=True)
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


@pytest.mark.parametrize("old", [each for each in ARCHIVES if "groups" in each], indirect=True)
def test_groups_and_jobs_carry_on(old):
    mesh, stored = old

    def starts(member, program, index=0):
        return (mesh.state_dir(member, program, index) / "starts").read_text().split()

    rank = stored["l/group/gang"]["members"].index("b")
    mesh.cli("sched", "set", "hold=0")  # the proposal lapses if a leader finds the others still down
    mesh.start("a", "b", "c")
    mesh.cli("wait", "fit", "--for", "done", "--timeout", "40s")
    wait_for(lambda: starts("b", "gang", rank)[:2] == ["b", "b"])
    mesh.until(lambda doc: doc.groups["gang"].proposal)
    mesh.cli("group", "reform", "gang")
    mesh.running("gang", on="c", index=rank)
    wait_for(lambda: starts("c", "gang", rank)[-1] == "c")
    assert starts("c", "gang", rank)[:2] == ["b", "b"]
    programs = mesh.status()["programs"]
    states = {name: [each["state"] for each in programs[name]["instances"]] for name in ("sum", "broken", "huge")}
    assert states == {"sum": ["done", "done"], "broken": ["failed"], "huge": ["pending"]}
    assert programs["broken"]["instances"][0]["exit_code"] == 3
    assert starts("a", "broken") == starts("a", "sum", stored["l/group/sum"]["members"].index("a")) == ["a"]


@pytest.mark.parametrize("old", [each for each in ARCHIVES if "standbys" in each], indirect=True)
def test_standby_copies_are_read_and_started_on(old):
    mesh, _ = old
    mesh.start("b")
    assert wait_for(lambda: mesh.doc().standbys_of("fit:0")) and mesh.run("logs", "fit") == "fitted\n"
    mesh.until(lambda doc: not any(unheard_standby(doc, each) for each in doc.instances.values()))
    mesh.cli("member", "forget", "a", "--yes")
    for name in ("db", "app"):
        mesh.running(name, on="b")
        wait_for(lambda name=name: (mesh.state_dir("b", name) / "starts").read_text() == "a\nb\n")
    assert mesh.status()["programs"]["fit"]["instances"][0]["state"] == "done"


@pytest.mark.parametrize("old", [each for each in ARCHIVES if "files" in each], indirect=True)
def test_bundles_setups_and_receipts_are_used_as_they_are(old, tmp_path):
    mesh, _ = old
    mesh.cli("member", "accept", "a", "--yes")  # its directory is in another place
    mesh.start("a")
    mesh.cli("wait", "sweep", "--for=done", "--timeout=40s")
    mesh.cli("start", "sweep.0")
    mesh.cli("wait", "sweep", "--for=done", "--timeout=40s")
    mesh.cli("state", "get", "sweep", tmp_path / "results", "--changed")
    assert [path.read_text() for path in (tmp_path / "results").glob("*/*")] == ["data\ntool\n" * 2] * 2
    assert len(list(mesh.data_dir("a").glob("setups/*"))) == 1


def test_the_records_and_files_of_a_mesh_with_roles_read_as_they_were_written(tmp_path):
    fixture, screen = json.loads((HERE / "v2" / "roles.json").read_text()), Screen(has_roles=True)
    for key, (raw, fields) in sorted(fixture["records"].items()):
        if key.startswith(Grant.key_of()):
            screen.learn(key, bytes.fromhex(raw))
        assert as_known_to(fields, all_fields(screen.read(key, bytes.fromhex(raw), 1).record)) == fields
    for name, text in fixture["files"].items():
        (tmp_path / name).write_text(text.replace('"""\nKEY', f'"""\n{new_authority().ca_key}'))
    settings = StoreSettings("etcds://127.0.0.1:1", cert=tmp_path / "cert.pem", key=tmp_path / "cert.pem")
    assert settings.login[:2] == ("member", "hub") and settings.known_servers == [server_in(tmp_path).address]
    assert read_invitation(tmp_path / "invitation").login[:2] == ("user", "ana")
    manifest = bytes.fromhex(fixture["manifest"])
    assert is_of_user(manifest, "ana") and [item.path for item in read_manifest(manifest)] == [b"job"]


@pytest.mark.parametrize("old", ["v2/groups.tar.gz"], indirect=True)
def test_the_fixture_of_format_2_holds_records_in_it(old):
    mesh, _ = old
    assert {key for key, entry in mesh.doc().entries.items() if entry.raw[1] == 2} == {"d/control/", "d/program/web"}
