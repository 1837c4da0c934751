"""A folder becomes a bundle, and the bundle the files of a state."""

import hashlib
import os
import random

import pytest

from meshctl.model import bundles as model
from meshctl.model.bundles import RECEIPT, Item, Supplies, read_manifest, setup_name, write_manifest
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.program_fields import command
from meshctl.transfer.bundles import folder as folders
from meshctl.transfer.bundles.bundle_dir import BundleDir
from meshctl.transfer.bundles.folder import Folder
from meshctl.transfer.bundles.reading import Differs
from meshctl.transfer.bundles.seeding import ChangesOnly, seed, thin
from tests.support.folders import names_in, write


def paths_of(folder):
    return [os.fsdecode(item.path) for item in read_manifest(folder.manifest)]


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and path.name != RECEIPT.decode())
    return {str(path.relative_to(root)): path.read_text() for path in files}


def changes_in(state):
    with ChangesOnly(state) as tree:
        return sorted(os.fsdecode(path) for path, _ in tree.walk() if path)


@pytest.fixture
def member(tmp_path):
    """Takes a folder's files, and gives them to `state`."""
    bundles, versions = BundleDir(tmp_path / "bundles"), iter(range(1000))
    (state := tmp_path / "state").mkdir()

    def give(**files):
        (root := tmp_path / f"v{next(versions)}").mkdir()
        folder = Folder(write(root, **files))
        arrival = bundles.arrival(lacking := bundles.lacking(read_manifest(folder.manifest)))
        arrival.write(part for item in lacking for part in (*folder.chunks(item.content), b""))
        arrival.commit()
        bundles.keep(folder.bundle, folder.manifest)
        seed(state, folder.bundle, bundles)
        return folder.bundle

    give.state, give.bundles = state, bundles
    return give


def test_ignore_files_apply_as_in_git_and_the_meshs_own_has_the_last_word(tmp_path):
    rules = {
        ".gitignore": "*.log\n/data/\nbuild/\n",
        ".meshignore": "!data/\n.*ignore\n",
        "sub__.gitignore": "!keep.log",
    }
    write(
        tmp_path, **rules, **dict.fromkeys(["a.log", "sub__keep.log", "sub__b.log", "sub__build__x", ".git__HEAD"], "")
    )
    write(tmp_path, build="a file", data__set="", results__old="")
    assert paths_of(Folder(tmp_path, tmp_path / "results")) == ["build", "data", "data/set", "sub", "sub/keep.log"]


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbfsecret\r\n.meshignore\r\n", b"# caf\xe9\nsecret  \n\n.meshignore"])
def test_an_ignore_file_reads_however_it_was_saved(tmp_path, saved):
    (write(tmp_path, secret="", code="") / ".meshignore").write_bytes(saved)
    assert paths_of(Folder(tmp_path)) == ["code"]


@pytest.mark.parametrize(("saved", "cause"), [("secret".encode("utf-16"), "not UTF-8"), (b"x\n" * 40_000, "limit")])
def test_one_that_cannot_be_read_is_refused_rather_than_passed_over(tmp_path, saved, cause):
    (tmp_path / ".gitignore").write_bytes(saved)
    with pytest.raises(BadInput, match=cause):
        Folder(tmp_path)


def test_links_stay_links_and_pipes_are_left_out(tmp_path):
    write(tmp_path / "home", secret="key")
    project = write(tmp_path / "project", code="")
    for name, target in {"out": "../home", "far": tmp_path / "home" / "secret", "near": "code"}.items():
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe")
    folder = Folder(project)
    assert [item.kind for item in read_manifest(folder.manifest)] == ["file", "link", "link", "link"]
    assert [warning.rpartition(": ")[2] for warning in folder.warnings] == ["far, out", "pipe"]


def test_a_folder_past_a_limit_is_refused_unread_with_its_largest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "digest_of_file", None)
    write(tmp_path, code="x", data__huge="", **{f"venv__{number}": "" for number in range(9)})
    os.truncate(tmp_path / "data" / "huge", model.MAX_BYTES)
    with pytest.raises(BadInput, match=r"the largest are data/ \(2 GiB\), code \(1 B\)"):
        Folder(tmp_path)
    monkeypatch.setattr(folders, "MAX_ITEMS", 10)
    with pytest.raises(BadInput, match=r"most are in venv/ \(10\), data/ \(2\)"):
        Folder(tmp_path)


@pytest.mark.parametrize("path", [b"../up", b"/abs", b"link/through", b"no/parent", b".", b"", b"link", RECEIPT])
def test_a_manifest_cannot_lead_out_of_its_folder(path):
    with pytest.raises(MeshError, match="cannot hold"):
        read_manifest(write_manifest([Item(b"link", "link", b"/etc"), Item(path, "file", bytes(32))]))


@pytest.mark.parametrize("sent", [b"bad!", b"good and more"])
def test_a_file_that_is_not_the_one_asked_for_is_not_kept(tmp_path, sent):
    bundles, wanted = BundleDir(tmp_path), (Item(b"f", "file", hashlib.sha256(b"good").digest(), 4),)
    with pytest.raises(Differs):
        (arrival := bundles.arrival(wanted)).write([sent, b""])
    arrival.close()
    assert bundles.lacking(wanted)


def test_an_update_changes_what_differs_and_loses_nothing_that_the_program_wrote(member):
    member(same="1", edited="1", both="1", gone="1", gone_but_written="1", old__x="1", ledger="1", eaten="1")
    write(member.state, both="mine", gone_but_written="mine", ledger="mine", made="mine", new="mine")
    (member.state / "eaten").unlink()
    assert changes_in(member.state) == ["both", "gone_but_written", "ledger", "made", "new"]
    member(same="1", edited="2", both="2", old="2", ledger="1", eaten="1", new="2")
    given = {"same": "1"} | dict.fromkeys(["edited", "both", "old", "new"], "2")
    mine = ["both~", "gone_but_written", "ledger", "made", "new~"]
    assert contents(member.state) == given | dict.fromkeys(mine, "mine") and changes_in(member.state) == mine


def test_a_link_that_the_program_puts_in_the_way_is_not_followed(member, tmp_path):
    outside = write(tmp_path / "outside", x="theirs", receipt="theirs")
    member(sub__x="1")
    thin(member.state)
    (member.state / "sub").symlink_to(outside)
    (member.state / RECEIPT.decode()).unlink()
    (member.state / RECEIPT.decode()).symlink_to(outside / "receipt")
    member(sub__x="2")
    assert contents(outside) == {"x": "theirs", "receipt": "theirs"} and (member.state / "sub/x").read_text() == "2"


@pytest.mark.parametrize("number", range(10))
def test_thinning_leaves_exactly_the_changes_and_seeding_undoes_it(member, number):
    rng = random.Random(number)
    names = [f"{folder}f{each}" for folder in ("", "a__", "a__b__", "c__") for each in range(2)]
    bundle = member(**dict.fromkeys(rng.sample(names, 6), "old"))
    # Of the same size, and with its time put back.
    for name in rng.sample(names, 3):
        before = (path := member.state / name.replace("__", "/")).exists() and path.stat()
        write(member.state, **{name: "new"})
        os.utime(path, ns=(0, before.st_mtime_ns if before else 0))
    whole, changes = contents(member.state), changes_in(member.state)
    thin(member.state)
    assert names_in(member.state) == [RECEIPT.decode(), *changes] and changes_in(member.state) == changes
    assert list(contents(member.state).values()) == ["new"] * 3
    seed(member.state, bundle, member.bundles)
    assert contents(member.state) == whole


def test_the_next_task_takes_over_only_files_that_are_as_given_and_have_no_other_name(member, tmp_path):
    bundle = member(same="1", edited="2", linked="3")
    write(member.state, edited="x")
    os.link(member.state / "linked", tmp_path / "handle")
    with open(member.state / "same") as same:
        thin(member.state, member.bundles.spares)
        (following := tmp_path / "next").mkdir()
        seed(following, bundle, member.bundles)
        assert os.path.samestat(os.fstat(same.fileno()), (following / "same").stat())
    (tmp_path / "handle").write_text("x")
    assert contents(following) == {"same": "1", "edited": "2", "linked": "3"}


def test_an_update_that_is_cut_short_is_mended_by_whichever_bundle_comes_next(member, monkeypatch):
    first = member(a="1", b="1")
    chunks = member.bundles.chunks

    def cut_at_the_second(digest):
        if digest == hashlib.sha256(b"3").digest():
            raise OSError("cut")
        return chunks(digest)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="cut"):
        patch.setattr(member.bundles, "chunks", cut_at_the_second)
        member(a="2", b="3")
    seed(member.state, first, member.bundles)
    assert {"a": "1", "b": "1"}.items() <= contents(member.state).items()


def test_a_sweep_spares_what_is_used_or_recent_and_the_files_that_they_share(member):
    used, _ = member(shared="s", a="1"), member(shared="s", a="2")
    member.bundles.sweep({used}, 1000)
    assert len(names_in(member.bundles.root / "files")) == 3
    member.bundles.sweep({used}, -1)
    assert member.bundles.whole(used) and len(names_in(member.bundles.root / "files")) == 2
    assert not member.bundles.sweep((), -1)


@pytest.mark.parametrize(
    ("setup", "named"),
    [
        ('sh -c "python3 -m venv $MESH_SETUP_DIR && pip install -r requirements.txt"', ["requirements.txt"]),
        ('sh -c ". $MESH_SETUP_DIR/bin/activate; pip install --requirement=./requirements.txt"', ["requirements.txt"]),
        ("pip install --find-links wheels/ model", ["wheels/a.whl"]),
        ('sh -c "pip install wheels/*.whl"', ["wheels/a.whl"]),
        ("cp 'my notes' /tmp", ["my notes"]),
        ("pip install -e .[dev]", ["fit.py", "my notes", "requirements.txt", "wheels/a.whl"]),
        ("make", []),
    ],
)
def test_a_setup_is_another_only_if_a_file_that_it_names_is(setup, named):
    paths = ["fit.py", "my notes", "requirements.txt", "wheels/a.whl"]

    def name(edited=None, user=None):
        manifest = tuple(Item(path.encode(), "file", bytes([path == edited]) * 32) for path in paths)
        return setup_name(Supplies("", command(setup), user), manifest)

    assert [path for path in paths if name(path) != name()] == named and name(user="guest") != name()
