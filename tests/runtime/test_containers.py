"""A program from an image, under a real keeper and real podman."""

import os
import pwd
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from meshctl.model.errors import MeshError
from meshctl.model.process import Image
from meshctl.model.spec import Ready
from meshctl.runtime import images
from meshctl.runtime.client import open_keeper
from meshctl.runtime.keeper import cgroups
from meshctl.runtime.terms import Terms
from tests.runtime.rig import TICK
from tests.runtime.test_limits import MIB, cpu_cgroup, priorities
from tests.support.podman import Registry
from tests.support.processes import alive, forebear, until

STUBBORN = f"trap '' TERM; {TICK}"
NOBODY = pwd.getpwnam("nobody")
every_level = pytest.mark.parametrize("level", cgroups.LEVELS)


class Box:
    def __init__(self, rig, podman, registry):
        self.rig, self.podman, self.registry = rig, podman, registry

    async def obtain(self, wanted):
        return await self.rig.keeper.obtain_image(wanted, lambda: None)

    async def fields(self, **image):
        found = await self.obtain(Image(self.registry.push(**image)))
        state = {"state_path": "/data", "state_dir": str(self.rig.cwd), "cwd": "/data"}
        return state | {"env": {"MESH_STATE_DIR": "/data"}, "image": found, "stop_timeout": 0.1}

    async def start(self, command, image=None, **fields):
        process = await self.rig.start(command, **await self.fields(**image or {}) | fields)
        assert process.pid or fields.get("job"), process.reason
        return process


@pytest.fixture
def opened(bare, podman, registry, monkeypatch):
    @asynccontextmanager
    async def open_box(level="cgroup2", **terms):
        monkeypatch.setenv("MESHCTL_CONTAINMENT", level)
        async with open_keeper(bare.data_dir, lambda: None, Terms(containers=podman.command, **terms)) as bare.keeper:
            try:
                if bare.keeper.containment != level and level != "cgroup2":
                    pytest.skip(f"{level} is not available")
                yield bare, Box(bare, podman, registry)
            finally:
                await bare.keeper.shutdown()

    return open_box


async def test_a_job_has_its_state_variables_output_and_exit_code(opened, tmp_path):
    (secrets := tmp_path / "env").write_text("SECRET='hunter2 # x'\nLD_PRELOAD=")
    script = 'echo "$SECRET|$LINES|$OWN|$PWD" > seen; echo out; echo err > /dev/stderr; exit 7'
    async with opened() as (rig, box):
        env = {"MESH_STATE_DIR": "/data", "LINES": "a\nb"}
        await box.start(
            script, {"Env": ["PATH=/bin", "OWN=1"]}, env=env, env_file=str(secrets), job=True, max_restarts=0
        )
        assert (await rig.reaches("failed")).exit_code == 7
        assert (rig.read("seen"), rig.log) == ("hunter2 # x|a\nb|1|/data\n", "out\nerr\n")
        assert box.podman.containers() == []


@every_level
async def test_one_that_ignores_sigterm_is_frozen_measured_and_stopped(opened, level):
    async with opened(level) as (rig, box):
        pid = (await box.start(STUBBORN)).pid
        await rig.ticks()
        assert psutil.Process(pid).cmdline() == ["sh", "-c", STUBBORN] and pid in await rig.keeper.pids()
        await rig.keeper.freeze("p:0", "owner")
        await rig.falls_silent()
        await rig.keeper.thaw("p:0", "owner")
        await rig.ticks()
        assert (await rig.keeper.usage())["p:0"].mem > 0
        await rig.keeper.stop("p:0")
        await rig.reaches("stopped")
        assert not alive(pid) and box.podman.containers() == []


@pytest.mark.parametrize(("scope", "told"), [("tree", ["child", "first"]), ("main", ["first"])])
async def test_the_stop_signal_reaches_the_container_once(opened, scope, told):
    child = f"(trap 'echo child >> told; exit' TERM; echo up; {TICK}) &"
    end = "wait" if scope == "tree" else ":"
    async with opened("process") as (rig, box):
        await box.start(f"trap 'echo first >> told; {end}; exit' TERM; {child} wait", stop_scope=scope, stop_timeout=30)
        await rig.says("up")
        await rig.keeper.stop("p:0")
        await rig.reaches("stopped")
        assert sorted(rig.read("told").split()) == told


@every_level
async def test_a_fence_freezes_it_and_it_dies_with_its_keeper(opened, level):
    async with opened(level) as (rig, box):
        await rig.confirm()
        pid = (await box.start(STUBBORN, fence_s=300.0)).pid
        await rig.ticks()
        await rig.keeper.set_fence("p:0", 1e-6)
        await rig.falls_silent()
        await rig.keeper.set_fence("p:0", 300.0)
        await rig.ticks()
        await rig.replace_keeper(signal.SIGKILL)
        await until(lambda: rig.process.pid is None)
        assert not alive(pid) and box.podman.containers() == []


@every_level
@pytest.mark.parametrize("watcher", ["conmon", "meshctl-podman", "meshctl-warden"])
async def test_it_does_not_outlive_what_watches_it(opened, level, watcher):
    async with opened(level) as (rig, box):
        pid = (await box.start(STUBBORN)).pid
        forebear(pid, watcher).kill()
        await until(lambda: rig.process.pid not in (None, pid))
        assert not alive(pid)
        await rig.ticks()


async def test_a_later_keeper_adopts_it(opened):
    async with opened() as (rig, box):
        pid = (await box.start(STUBBORN)).pid
        await rig.replace_keeper(signal.SIGKILL)
        await rig.ticks()
        assert (rig.process.pid, rig.process.restarts) == (pid, 0)
        await rig.keeper.stop("p:0")
        await rig.reaches("stopped")
        assert not alive(pid)


@every_level
async def test_a_kill_while_podman_is_at_work_leaves_nothing(opened, level):
    async with opened(level) as (rig, box):
        launch = rig.launch(STUBBORN, **await box.fields())
        await rig.keeper._call("start", launch=rig.keeper._describe(launch), key="key")
        await until(lambda: len(psutil.Process(rig.keeper.pid).children(recursive=True)) > 2)
        await rig.keeper.kill("p:0")
        await rig.reaches("stopped")
        await until(lambda: not psutil.Process(rig.keeper.pid).children())
        assert box.podman.containers() == []


async def test_its_limits_cores_and_priority_are_a_processs(opened):
    async with opened(yields=True) as (rig, box):
        core = min(os.sched_getaffinity(0))
        pid = (await box.start("while :; do :; done", cpu_limit=0.05, cores=(core,))).pid
        assert os.sched_getaffinity(pid) == {core}
        assert priorities(pid) == (os.SCHED_IDLE, 19, psutil.IOPRIO_CLASS_IDLE, 1000)
        if cgroup := cpu_cgroup(rig, pid):
            assert (cgroup / "cgroup.procs").read_text().split() == [str(pid)]
            await until(lambda: cgroups.counters(f"{cgroup}/cpu.stat")[b"nr_throttled"])


async def test_it_is_killed_over_its_mem_limit_to_which_podman_adds_nothing(opened):
    async with opened() as (rig, box):
        script = "echo fits; head -c 200000000 /dev/zero | tail"
        await box.start(script, mem_limit=16 * MIB, job=True, max_restarts=0)
        assert (await rig.reaches("failed")).reason == "killed: out of memory (mem_limit is 16 MiB)"
        assert rig.log.startswith("fits")


async def test_nothing_in_an_image_gives_a_user_more_rights(opened):
    files = {"/etc/passwd": f"nobody:x:{NOBODY.pw_uid}:0::/:/bin/sh", "/etc/group": "root:x:0:nobody\ndisk:x:6:nobody"}
    async with opened() as (rig, box):
        os.chown(rig.cwd, NOBODY.pw_uid, NOBODY.pw_gid)
        image = {"files": files, "set_uid": ["/bin/id"], "User": "root"}
        pid = (await box.start("id -u; id -G; echo up; sleep 300", image, user="nobody")).pid
        await rig.says("up")
        assert rig.log.split() == [str(NOBODY.pw_uid), str(NOBODY.pw_gid), "up"]
        assert "CapBnd:\t0000000000000000" in Path(f"/proc/{pid}/status").read_text()
        assert os.statvfs(f"/proc/{pid}/root").f_flag & os.ST_NODEV


async def test_an_images_own_user_is_given_new_state(opened):
    async with opened() as (rig, box):
        rig.cwd.chmod(0o700)
        await box.start((), {"User": "1234:1234", "Cmd": ["sh", "-c", "id -u > mine; echo ok >/dev/stdout"]}, job=True)
        await rig.reaches("done")
        assert (rig.read("mine"), rig.log) == ("1234\n", "ok\n")


async def test_hooks_and_checks_run_in_the_container(opened):
    async with opened() as (rig, box):
        launch = rig.launch("echo inside > /mark; sleep 300", **await box.fields())
        await rig.keeper.start(replace(launch, ready=Ready(command=("test", "-s", "/mark"))))
        await rig.reaches("running")
        said = await rig.keeper.run_hook(launch, ("sh", "-c", 'cat /mark; echo "$PWD"; exit 3'), 30)
        assert said == (3, "inside\n/data\n")


async def test_what_would_fail_a_start_is_found_by_a_trial(opened, tmp_path):
    (secrets := tmp_path / "env").write_text("KEY='two\nlines'")
    async with opened() as (rig, box):
        launch = rig.launch("echo ran > ran", **await box.fields())
        refusals = {
            "not found in $PATH": {"command": ("absent",)},
            "nvidia.com/gpu=GPU-1": {"gpus": ("GPU-1",)},
            "KEY in env_file spans lines": {"env_file": str(secrets)},
            "there is no user 'absent'": {"user": "absent"},
        }
        for words, fields in refusals.items():
            assert words in await rig.keeper.why_cannot_run(replace(launch, **fields), ())
        for fields in ({}, {"command": ("./comes-with-the-state",)}):
            assert await rig.keeper.why_cannot_run(replace(launch, **fields), ()) is None
        assert not rig.read("ran") and box.podman.containers() == []


async def test_an_image_is_found_again_by_its_digest_or_not_at_all(opened):
    async with opened() as (_, box):
        first = await box.obtain(Image(box.registry.push(files={"/version": "1"})))
        box.registry.push(files={"/version": "2"})
        box.podman.run("rmi", "--all")
        assert (await box.obtain(first)).id == first.id
        box.podman.run("rmi", "--all")
        with pytest.raises(MeshError, match=f"no longer stands for the image {first.id[:12]}"):
            await box.obtain(replace(first, digests=()))
        for _ in range(2):
            with pytest.raises(MeshError, match="it is for s390x"):
                await box.obtain(Image(box.registry.push("other", architecture="s390x")))


async def test_another_members_word_chooses_no_image_that_the_name_does_not_allow(opened):
    async with opened() as (_, box):
        own = await box.obtain(Image(box.registry.push()))
        with Registry() as elsewhere:
            other = await box.obtain(Image(elsewhere.push(files={"/version": "2"})))
            with pytest.raises(MeshError, match="cannot pull"):
                await box.obtain(replace(other, name=own.name))


async def test_a_pull_that_falls_silent_is_given_up(opened, monkeypatch):
    async with opened() as (_, box):
        name, box.registry.bytes_per_s = box.registry.push(), 2000
        monkeypatch.setattr(images, "SILENCE_S", 2.0)
        with pytest.raises(MeshError, match="no progress for 2 s"):
            await box.obtain(Image(name))
