import os

import pytest

from tests.support.etcd import EtcdCluster, require_etcd

os.environ["MESHCTL_CONFIG"] = ""  # no test reads this machine's own config files


@pytest.fixture(scope="session")
def etcd_url(tmp_path_factory):
    """One etcd for all tests, which keep apart by key prefix or mesh name."""
    require_etcd()
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster.url


@pytest.fixture(params=["sqlite", "etcd"])
def store_url(request, tmp_path):
    return request.getfixturevalue("etcd_url") if request.param == "etcd" else f"sqlite://{tmp_path}/store.db"
