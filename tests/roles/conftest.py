import pytest

from tests.support.etcd import require_etcd
from tests.support.lab import Lab


def _lab(directory, **options):
    require_etcd()
    with Lab(directory, **options) as lab:
        yield lab
    print(lab.logs())
    assert "Traceback" not in lab.logs()


@pytest.fixture
def lab(tmp_path):
    yield from _lab(tmp_path)


@pytest.fixture
def lab_apart(tmp_path):
    """Its members have the guest account."""
    yield from _lab(tmp_path, apart=True)
