import json
import signal
from urllib.request import ProxyHandler, build_opener

import pytest

from meshctl.cli.demo.ledger import check_ledger
from meshctl.model.errors import MeshError
from tests.cli.spawning import finished, started
from tests.support.mesh import wait_for
from tests.support.processes import processes_naming


def left_behind(directory):
    return processes_naming(directory) + list(directory.iterdir())


@pytest.fixture
def scratch(store, tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def test_the_demo(scratch):
    with started("demo", TMPDIR=str(scratch)) as demo:
        status, out, err = finished(demo)
    assert (status, err) == (0, "")
    for part in ("bob is busy", "moved from bob to cyd", "takes over the move", "moved from cyd to bob", "No count"):
        assert part in out
        out = out.partition(part)[2]
    assert not left_behind(scratch)


def test_an_interrupted_demo_cleans_up(scratch):
    with started("demo", TMPDIR=str(scratch)) as demo:
        assert any(line.startswith("3.") for line in demo.stdout)
        demo.send_signal(signal.SIGINT)
        assert finished(demo)[::2] == (130, "")
    assert not left_behind(scratch)


def test_with_web_it_runs_until_interrupted(scratch):
    def sees_an_owner_and_programs():
        with build_opener(ProxyHandler({})).open(f"{url}api/page", timeout=120) as answer:
            page = json.load(answer)
        return any(card["busy"] for card in page["members"]["cards"]) and page["programs"]["rows"]

    with started("demo", "--web", TMPDIR=str(scratch)) as demo:
        url = demo.stdout.readline().strip()
        wait_for(sees_an_owner_and_programs, 180, 0.5)
        demo.send_signal(signal.SIGINT)
        assert finished(demo)[::2] == (130, "")
    assert not left_behind(scratch)


@pytest.mark.parametrize("ledger", ["1 a 1\n3 b 2\n", "1 a 1\n1 b 2\n", "1 a 1\n2 b 2\n3 a 1\n", "1 a 1\n", ""])
def test_the_demos_check_can_fail(ledger):
    with pytest.raises(MeshError, match="the ledger is wrong"):
        check_ledger(ledger, ["a", "b"])
