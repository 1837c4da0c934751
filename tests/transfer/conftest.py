import time

import pytest

from meshctl.peer.identity import load_identity
from meshctl.transfer import proof
from meshctl.transfer.tree import remove_tree
from tests.support.disks import tmpfs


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
