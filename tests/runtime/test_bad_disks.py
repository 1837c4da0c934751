"""A keeper whose disk is full, read-only, or loses its power."""

import os
import signal

import pytest
import trio

from meshctl.runtime.client import has_keeper, open_keeper, stop_keeper
from meshctl.runtime.keeper import files
from tests.runtime.rig import TICK
from tests.support.disks import Ext4, ext4
from tests.support.processes import until


@pytest.fixture
def disk(bare, tmp_path):
    with ext4(tmp_path / "disk") as disk:
        bare.data_dir = disk.path / "data"
        (disk.path / "state").mkdir()
        yield disk
        trio.run(stop_keeper, bare.data_dir)


def job(disk):
    return {"job": True, "max_restarts": 0, "env": {"MESH_STATE_DIR": str(disk.path / "state")}}


@pytest.mark.parametrize("fault", [Ext4.fill, Ext4.fail])
async def test_it_starts_stops_and_adopts_programs_and_never_revives_one(bare, disk, fault):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        await bare.start("sleep 300", id="left:0")
        old = await bare.start("sleep 300", id="old:0")
        fault(disk)
        await bare.keeper.stop("left:0")
        await until(lambda: bare.keeper.processes["left:0"].over)
        await bare.keeper.forget("left:0")
        new = await bare.start(TICK)
        await bare.ticks()
        await bare.replace_keeper(signal.SIGKILL)
        await bare.ticks()
        assert {id: each.pid for id, each in bare.keeper.processes.items()} == {"old:0": old.pid, "p:0": new.pid}
    assert await stop_keeper(bare.data_dir) and not has_keeper(bare.data_dir)
    await bare.falls_silent()
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        assert not bare.keeper.running


async def test_its_files_go_back_to_the_disk_once_there_is_room(bare, disk):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        disk.fill()
        await bare.start("sleep 300")
        overflow = files.overflow_of(str(bare.data_dir / "keeper"))
        assert os.listdir(overflow)
        disk.free()
        await bare.keeper.stop("p:0")
        await until(lambda: not os.path.exists(overflow))


async def test_an_overflow_that_another_user_has_made_is_not_used(bare, disk):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        os.mkdir(overflow := files.overflow_of(str(bare.data_dir / "keeper")), 0o700)
        os.chown(overflow, 12345, 12345)
        disk.fill()
        assert "No space left" in (await bare.start("sleep 300")).reason
        assert not os.listdir(overflow)


async def test_a_job_is_done_only_when_its_results_are_on_the_disk(bare, disk):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        await bare.start("echo 42 > $MESH_STATE_DIR/result", **job(disk))
        await bare.reaches("done")
        with disk.after_a_power_cut() as left:
            assert (left / "state" / "result").read_text() == "42\n"

        await bare.start("echo 43 > $MESH_STATE_DIR/result; : > up; until [ -e go ]; do sleep 0.02; done", **job(disk))
        await until((bare.cwd / "up").exists)
        disk.fail()
        (bare.cwd / "go").touch()
        await until(lambda: bare.process.over)
        assert bare.process.state == "failed" and "cannot be synced to disk: Read-only" in bare.process.reason


async def test_a_shutdown_leaves_the_state_on_the_disk(bare, disk):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        await bare.start("echo 42 > $MESH_STATE_DIR/data; : > up; sleep 300", env=job(disk)["env"])
        await until((bare.cwd / "up").exists)
    await stop_keeper(bare.data_dir)
    with disk.after_a_power_cut() as left:
        assert (left / "state" / "data").read_text() == "42\n"
