import pytest
import trio

from meshctl.runtime.client import open_keeper, stop_keeper
from tests.runtime.rig import Rig


@pytest.fixture
def bare(tmp_path):
    """A rig with no client connected. Whatever the test leaves running is ended."""
    rig = Rig(tmp_path)
    yield rig
    trio.run(stop_keeper, rig.data_dir)
    log = rig.data_dir / "keeper" / "keeper.log"
    assert "Traceback" not in rig.read(log)


@pytest.fixture
async def rig(bare):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        yield bare


@pytest.fixture(params=["cgroup2", "cgroup1", "process"])
async def each(request, bare, monkeypatch):
    """A rig at each level of containment."""
    monkeypatch.setenv("MESHCTL_CONTAINMENT", request.param)
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        if bare.keeper.containment == request.param:
            yield bare
            return
    pytest.skip(f"{request.param} is not available to this user")
