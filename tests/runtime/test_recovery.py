import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import trio

from meshctl.runtime.client import KeeperError, open_keeper, stop_keeper
from meshctl.runtime.keeper.files import overflow_of
from meshctl.runtime.link import connect
from tests.runtime.rig import DETACH
from tests.support.processes import alive, forebear, until

GATED = "until [ -e flag ]; do echo waiting; sleep 0.01; done; echo through; exit 7"


def opened(rig):
    return open_keeper(rig.data_dir, lambda: None)


def record(rig, id="p:0"):
    return json.loads((rig.data_dir / "keeper" / f"{id}.json").read_text())


def rewrite(rig, changed):
    (rig.data_dir / "keeper" / f"{changed['status']['id']}.json").write_text(json.dumps(changed))


async def kill_and_wait(*pids):
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees the other die
        for pid in pids:
            os.kill(pid, number)
    await until(lambda: not any(map(alive, pids)))


async def test_services_are_restarted_with_no_agent(bare):
    changes = []
    async with open_keeper(bare.data_dir, lambda: changes.append(None)) as bare.keeper:
        first = bare.keeper.pid
        changes.clear()
        await bare.start(GATED)
        assert changes
    (bare.cwd / "flag").touch()
    await until(lambda: bare.log.count("through") >= 2)
    async with opened(bare) as keeper:
        assert keeper.pid == first and keeper.processes["p:0"].restarts >= 1


async def test_a_new_keeper_adopts_a_tree_and_can_stop_it(each):
    started = await each.start(f"{DETACH}; exec sleep 300")
    helper = await each.helper()
    await each.keeper.freeze("p:0", "owner")
    await each.replace_keeper(signal.SIGKILL)
    assert (each.process.pid, each.process.frozen) == (started.pid, ("owner",))
    assert alive(started.pid) and alive(helper)
    await each.keeper.stop("p:0")
    assert (await each.reaches("stopped")).exit_code == -signal.SIGTERM
    assert not alive(helper)


async def test_output_and_exit_code_are_kept_while_there_is_no_keeper(bare):
    async with opened(bare) as bare.keeper:
        warden = psutil.Process((await bare.start(GATED, job=True, max_restarts=0)).pid).ppid()
    await kill_and_wait(bare.keeper.pid)
    (bare.cwd / "flag").touch()
    await until(lambda: not alive(warden))
    assert bare.log.endswith("through\n")
    async with opened(bare) as bare.keeper:
        assert (await bare.reaches("failed")).exit_code == 7


async def test_a_command_in_flight_is_carried_over_to_the_next_keeper(rig):
    os.kill(rig.keeper.pid, signal.SIGKILL)
    assert (await rig.start(["sleep", "300"])).pid


async def test_a_tree_that_loses_its_warden_is_killed_before_its_restart(each):
    started = await each.start(f"{DETACH}; exec sleep 300")
    helper = await each.helper()
    forebear(started.pid, "meshctl-warden").kill()
    await until(lambda: each.process.restarts == 1)
    assert not alive(started.pid) and not alive(helper)


@pytest.mark.parametrize("level", ["cgroup2", "cgroup1", "process"])
@pytest.mark.parametrize("dead", [(), ("keeper",), ("keeper", "warden")])
async def test_stop_keeper_leaves_nothing(bare, monkeypatch, level, dead):
    monkeypatch.setenv("MESHCTL_CONTAINMENT", level)
    async with opened(bare) as bare.keeper:
        started = await bare.start("setsid sleep 300 & echo $! > helper; exec sleep 300")
        helper = await bare.helper()
    tree = record(bare)["tree"]
    await kill_and_wait(*({"keeper": bare.keeper.pid, "warden": tree["warden"]}[name] for name in dead))
    unrecorded = [path.replace(tree["token"], "unrecorded") for path in tree["cgroups"].values() if dead]
    for path in unrecorded:
        Path(path).mkdir(exist_ok=True)
    assert await stop_keeper(bare.data_dir)
    assert not any(map(alive, (started.pid, helper, bare.keeper.pid)))
    assert not any(Path(path).exists() for path in [*tree["cgroups"].values(), *unrecorded])
    assert await connect(bare.data_dir) is None
    assert not await stop_keeper(bare.data_dir)


async def test_sigterm_and_shutdown_stop_everything(rig):
    await rig.start(["sleep", "300"])
    await rig.replace_keeper(signal.SIGTERM)
    assert rig.process.state == "stopped"
    await rig.start(["sleep", "300"])
    await rig.keeper.shutdown()
    assert rig.process.state == "stopped" and not alive(rig.keeper.pid)
    with pytest.raises(KeeperError, match="shut down"):
        await rig.keeper.usage()


async def test_after_a_reboot_only_ended_jobs_are_remembered(bare):
    async with opened(bare) as bare.keeper:
        await bare.start("true", job=True)
        done = await bare.reaches("done")
        await bare.start(["sleep", "300"], id="service:0")
        running = record(bare, "service:0")
        await bare.keeper.shutdown()
    for saved in (running, record(bare)):
        rewrite(bare, saved | {"boot_id": "earlier"})
    (bare.data_dir / "keeper" / "torn:0.json").touch()
    async with opened(bare) as keeper:
        assert keeper.processes == {"p:0": done}


async def test_a_stranger_with_a_recorded_pid_is_left_alone(bare, monkeypatch):
    monkeypatch.setenv("MESHCTL_CONTAINMENT", "process")
    async with opened(bare) as bare.keeper:
        await bare.start(["sleep", "300"])
        saved = record(bare)
        await bare.keeper.shutdown()
    with subprocess.Popen(["sh", "-c", "cat; exit 5"], stdin=subprocess.PIPE) as stranger:  # noqa: ASYNC220
        saved["tree"] |= {"warden": stranger.pid, "started": saved["tree"]["started"] - 1}
        saved["status"]["pid"] = stranger.pid
        rewrite(bare, saved | {"holds": ["owner"]})
        async with opened(bare) as bare.keeper:
            await bare.reaches("backoff")
    assert stranger.returncode == 5


async def test_a_start_that_cannot_be_recorded_runs_nothing(rig):
    (rig.data_dir / "keeper" / "p:0.json.new").mkdir()
    (overflow := Path(overflow_of(str(rig.data_dir / "keeper")))).touch()
    try:
        await rig.start("touch ran", job=True, max_restarts=0)
        assert (await rig.reaches("failed")).reason.startswith("cannot start")
    finally:
        overflow.unlink()
    await until(lambda: not psutil.Process(rig.keeper.pid).children())
    assert not (rig.cwd / "ran").exists()


async def test_records_of_a_later_format_are_refused(bare):
    (bare.data_dir / "keeper").mkdir(parents=True)
    rewrite(bare, {"format": 2, "status": {"id": "p:0"}})
    with pytest.raises(KeeperError, match="written by a later meshctl"):
        async with opened(bare):
            pass


async def test_a_later_agent_is_understood_as_far_as_possible(rig):
    link = await connect(rig.data_dir)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(link.run, lambda _: None)
        assert "" in await link.call("usage", {"version": 2, "novelty": True})
        with pytest.raises(KeeperError, match="too old for 'novelty'"):
            await link.call("novelty", {})
        with pytest.raises(KeeperError, match="malformed 'start'"):
            await link.call("start", {})
        nursery.cancel_scope.cancel()


async def test_racing_agents_share_one_small_private_keeper(bare):
    pids = set()

    async def visit():
        async with opened(bare) as keeper:
            pids.add(keeper.pid)

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(visit)
    (pid,) = pids
    assert os.getsid(pid) == pid
    assert (bare.data_dir / "keeper").stat().st_mode & 0o077 == 0
    assert "site-packages" not in bare.read(f"/proc/{pid}/maps")
