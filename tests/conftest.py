import gc
import os
import signal
import tempfile
from pathlib import Path

import hypothesis
import pytest

from tests.support.etcd import EtcdCluster, require_etcd, reserve_port
from tests.support.podman import Podman, Registry, require_podman

# These wait most, so they go first, and quick tests keep every worker busy to the end.
SLOWEST_FIRST = (
    "tests/chaos/",
    "tests/roles/",
    "tests/live/",
    "tests/docs/",
    "tests/faults/",
    "tests/store/",
    "tests/cli/",
)

os.environ["MESHCTL_CONFIG"] = ""  # no test reads this machine's own config files

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would every process that a test interrupts.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(folder) for folder in SLOWEST_FIRST])


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every module and test


@pytest.fixture(scope="session")
def etcd_url(tmp_path_factory):
    """One etcd for many tests, which keep apart by key prefix or mesh name."""
    require_etcd()
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster.url


@pytest.fixture
def own_etcd(tmp_path):
    """For a test that harms it."""
    require_etcd()
    with EtcdCluster(tmp_path / "etcd") as cluster:
        yield cluster


@pytest.fixture
def port():
    """One that no other test gets, and on which nothing listens yet."""
    with reserve_port() as reserved:
        yield reserved.getsockname()[1]


@pytest.fixture(params=["sqlite", "etcd"])
def store_url(request, tmp_path):
    return request.getfixturevalue("etcd_url") if request.param == "etcd" else f"sqlite://{tmp_path}/store.db"


@pytest.fixture
def podman():
    require_podman()
    with Podman() as podman:
        yield podman


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


@pytest.fixture
def public():
    """A folder that every user may enter, as those of pytest are not."""
    with tempfile.TemporaryDirectory(prefix="meshctl-public-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
