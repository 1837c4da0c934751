import pytest

from tests.support.ledger import Ledger
from tests.support.mesh import Mesh


def _mesh(url, directory):
    with Mesh(url, directory) as mesh:
        mesh.apply()
        yield mesh
    print(mesh.logs())
    assert "Traceback" not in mesh.logs()


@pytest.fixture
def mesh(etcd_url, tmp_path):
    yield from _mesh(etcd_url, tmp_path)


@pytest.fixture
def mesh_on_each_store(store_url, tmp_path):
    yield from _mesh(store_url, tmp_path)


@pytest.fixture
def mesh_on_own_etcd(own_etcd, tmp_path):
    yield from _mesh(own_etcd.url, tmp_path)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def counter(ledger):
    return ledger.spec()
