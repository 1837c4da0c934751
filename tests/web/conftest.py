import pytest

from tests.support.mesh import Mesh
from tests.support.seeding import write


@pytest.fixture
def mesh(tmp_path):
    with Mesh(f"sqlite://{tmp_path}/store.db", tmp_path) as mesh:
        yield mesh


@pytest.fixture
def seed(mesh):
    return lambda *records, **options: mesh.call(lambda store: write(store, *records, **options))
