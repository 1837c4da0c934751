import time

import pytest

from meshctl.peer.identity import load_identity
from meshctl.transfer import clones, narrowing, proof
from meshctl.transfer.tree import remove_tree
from tests.support.disks import tmpfs, with_reflinks


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    return load_identity(tmp_path_factory.mktemp("identity"))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    yield tmp_path / "source"
    remove_tree(tmp_path / "source")


@pytest.fixture
def target(tmp_path):
    yield tmp_path / "target"
    remove_tree(tmp_path / "target")


@pytest.fixture
def settle(monkeypatch):
    """Shortens the age at which a file can be vouched for, and gives a call that lets that much time pass."""
    monkeypatch.setattr(proof, "SETTLE_NS", 20_000_000)
    return lambda: time.sleep(0.025)


@pytest.fixture
def small_disk(tmp_path):
    with tmpfs(tmp_path / "disk", 4) as path:
        yield path


@pytest.fixture(scope="module", params=["xfs", "btrfs", "btrfs,compress-force", "btrfs,nodatacow"])
def reflinks(request, tmp_path_factory):
    kind, _, options = request.param.partition(",")
    with with_reflinks(kind, tmp_path_factory.mktemp(kind) / "disk", options=options or "defaults") as path:
        yield path, request.param


@pytest.fixture
def cloned(reflinks, monkeypatch):
    """A source on a filesystem with reflinks, where even small files are treated as large ones."""
    monkeypatch.setattr(clones, "LEAST_BYTES", 1)
    monkeypatch.setattr(narrowing, "LEAST_BYTES", 1)
    (source := reflinks[0] / "source").mkdir()
    yield source
    remove_tree(source)
