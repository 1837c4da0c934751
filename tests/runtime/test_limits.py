"""Limits and priorities, as the kernel sees them."""

import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest

from meshctl.runtime.client import KeeperError, open_keeper
from meshctl.runtime.keeper import cgroups, limits, procs
from meshctl.runtime.keeper.cgroups import UNIFIED
from meshctl.runtime.terms import Terms, own_user
from tests.support.processes import alive, until

MIB = 1 << 20
HOG = f"{sys.executable} -ISc 'import time; held = b\"x\" * (96 << 20); time.sleep(300)'"


@asynccontextmanager
async def on_terms(bare, monkeypatch, level, terms):
    monkeypatch.setenv("MESHCTL_CONTAINMENT", level)
    async with open_keeper(bare.data_dir, lambda: None, terms) as bare.keeper:
        yield bare


def cpu_cgroup(rig, pid):
    """None if the keeper says that it has none."""
    if any("cpu_limit" in gap for gap in rig.keeper.unenforced):
        return None
    own = cgroups._own_cgroups()
    parent = Path(own.get("cpu") or own[UNIFIED].removesuffix(f"/{cgroups.AGENT_LEAF}"))
    return next(path for path in parent.glob("meshctl-*") if b"%d" % pid in procs.read(f"{path}/cgroup.procs").split())


def session_nice(pid):
    return int(Path(f"/proc/{pid}/autogroup").read_text().split()[-1])


def priorities(pid):
    process, oom = psutil.Process(pid), int(Path(f"/proc/{pid}/oom_score_adj").read_text())
    return os.sched_getscheduler(pid), process.nice(), process.ionice().ioclass, oom


async def test_a_tree_over_its_mem_limit_is_killed_whole_and_told_why(each):
    command = f"sleep 300 & echo $! > helper; {HOG}; sleep 300"
    await each.start(command, mem_limit=48 * MIB, job=True, max_restarts=0)
    assert (await each.reaches("failed")).reason == "killed: out of memory (mem_limit is 48 MiB)"
    assert not alive(await each.helper())


async def test_another_kill_is_not_blamed_on_memory(rig):
    await rig.start("kill -9 $$", mem_limit=48 * MIB, job=True, max_restarts=0)
    assert (await rig.reaches("failed")).reason == "killed by SIGKILL"


def test_pages_that_files_back_do_not_count():
    assert 0 < procs.private_share(os.getpid()) < psutil.Process().memory_info().rss


async def test_cpu_limit_throttles_the_tree_or_is_said_not_to(each):
    process = await each.start("while :; do :; done", cpu_limit=0.01)
    if cgroup := cpu_cgroup(each, process.pid):
        await until(lambda: cgroups.counters(f"{cgroup}/cpu.stat")[b"nr_throttled"])
    else:
        assert "cpu_limit is not enforced, as there is no cpu cgroup" in each.keeper.unenforced


async def test_a_program_without_limits_is_left_as_it_is(rig):
    process = await rig.start(["sleep", "300"])
    assert priorities(process.pid) == priorities(os.getpid())
    assert not [line for line in Path(f"/proc/{process.pid}/cgroup").read_text().split() if ":cpu:/meshctl" in line]


@pytest.mark.parametrize("level", cgroups.LEVELS)
async def test_a_guest_runs_behind_everything_until_it_is_asked_to_stop(bare, monkeypatch, level):
    async with on_terms(bare, monkeypatch, level, Terms(yields=True)) as rig:
        pid = (await rig.start(["sleep", "300"], stop_signal="SIGWINCH")).pid
        assert priorities(pid) == (os.SCHED_IDLE, 19, psutil.IOPRIO_CLASS_IDLE, 1000)
        assert priorities(rig.keeper.pid) == priorities(psutil.Process(pid).ppid()) == priorities(os.getpid())
        cgroup = cpu_cgroup(rig, pid)

        def is_idle():
            return (cgroup / "cpu.idle").read_text() == "1\n" if cgroup else session_nice(pid) == 19

        if cgroup or procs.has_autogroups():
            await until(is_idle)
            await rig.keeper.stop("p:0")
            await until(lambda: not is_idle() and psutil.Process(pid).ionice().ioclass != psutil.IOPRIO_CLASS_IDLE)
        await rig.keeper.kill("p:0")


@pytest.mark.skipif(not procs.has_autogroups(), reason="autogroups are off")
async def test_without_cgroups_a_helper_that_detaches_is_demoted_too(bare, monkeypatch):
    async with on_terms(bare, monkeypatch, "process", Terms(yields=True)) as rig:
        await rig.start(["setsid", "--fork", "sleep", "300"])
        warden = psutil.Process(rig.keeper.pid).children()[0]

        def helpers():
            return [each.pid for each in warden.children() if procs.read(f"/proc/{each.pid}/comm") == b"sleep\n"]

        [helper] = await until(helpers)
        await until(lambda: session_nice(helper) == 19)
        assert os.getsid(helper) == helper


async def test_only_allowed_users_run_programs_or_hooks(bare, monkeypatch):
    async with on_terms(bare, monkeypatch, "process", Terms(users=("nobody-else",))) as rig:
        for user in (None, own_user()):
            with pytest.raises(KeeperError, match=f"as '{own_user()}', and --allow-user names only nobody-else"):
                await rig.start("touch ran", user=user)
            with pytest.raises(KeeperError, match="--allow-user"):
                await rig.keeper.run_hook(rig.launch("true", user=user), ("touch", "ran"), 20)
        assert not rig.keeper.processes and not (rig.cwd / "ran").exists()
    assert Terms(users=(own_user(),)).why_not_as(None) is None


# The controllers may be on v1 here, so for v2 a directory stands in, with the files that the kernel documents.


def stand_in(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return lambda: {name: (folder / name).read_text() for name in files}


def test_v2_limits(tmp_path):
    names = ("cpu.max", "memory.max", "memory.swap.max", "memory.oom.group")
    read = stand_in(tmp_path, dict.fromkeys(names, "max"))
    limits.impose({"cpu_limit": 1.5, "mem_limit": 64 * MIB}, {UNIFIED: str(tmp_path)})
    assert list(read().values()) == ["150000 100000", "67108864", "0", "1"]
    limits.impose({"cpu_limit": 0.001}, {UNIFIED: str(tmp_path)})
    assert read()["cpu.max"] == "1000 100000"
    stand_in(tmp_path, {"memory.events": "low 0\nhigh 0\nmax 9\noom 1\noom_kill 2\n"})
    assert limits.oom_kills({UNIFIED: str(tmp_path)}) == 2


@pytest.mark.parametrize(
    ("files", "idle"),
    [
        ({"cpu.idle": "0", "cpu.weight": "100"}, {"cpu.idle": "1", "cpu.weight": "100"}),
        ({"cpu.weight": "100"}, {"cpu.weight": "1"}),
    ],
)
def test_v2_weight(tmp_path, files, idle):
    read = stand_in(tmp_path, files)
    limits.set_idle({UNIFIED: str(tmp_path)}, idle=True)
    assert read() == idle
    limits.set_idle({UNIFIED: str(tmp_path)}, idle=False)
    assert read() == files


@pytest.mark.parametrize(
    ("files", "passed_on"),
    [
        ({"cgroup.procs": "1\n"}, "+cpu +memory"),  # the root
        ({"cgroup.procs": "", "cgroup.type": "domain"}, "+cpu +memory"),
        ({"cgroup.procs": "412\n", "cgroup.type": "domain"}, ""),
    ],
)
def test_v2_controllers_are_never_passed_on_beside_processes(tmp_path, files, passed_on):
    read = stand_in(tmp_path, files | {"cgroup.controllers": "cpu io memory pids\n", "cgroup.subtree_control": ""})
    cgroups.pass_on_controllers(str(tmp_path))
    assert read()["cgroup.subtree_control"] == passed_on


@pytest.mark.parametrize(
    ("file", "weight", "named"),
    [("cpu.weight", 5, False), ("cpu.weight", 6, True), ("cpu.shares", 51, False), ("cpu.shares", 1024, True)],
)
def test_the_weight_of_an_owned_members_units_is_not_warned_of(tmp_path, monkeypatch, file, weight, named):
    own = tmp_path / "meshctl-programs.service" / cgroups.AGENT_LEAF
    own.mkdir(parents=True)
    stand_in(own, {"cgroup.procs": "", file: "100"})
    stand_in(own.parent, {"cgroup.procs": "", file: f"{weight}\n"})
    monkeypatch.setattr(cgroups, "_own_cgroups", lambda: {UNIFIED: str(own)})
    assert (cgroups.weighted_ancestor() is not None) == named


def test_a_weight_above_the_agent_is_named(tmp_path, monkeypatch):
    own = tmp_path / "system.slice" / "meshctl.service"
    own.mkdir(parents=True)
    stand_in(tmp_path, {"cgroup.procs": ""})
    for folder in (own, own.parent):
        stand_in(folder, {"cgroup.procs": "", "cpu.weight": "100", "cpu.idle": "0"})
    monkeypatch.setattr(cgroups, "_own_cgroups", lambda: {UNIFIED: str(own)})
    assert f"only within the cgroup {own.parent}," in limits.unenforced({})["yielding"][0]
    stand_in(own.parent, {"cpu.idle": "1"})
    assert cgroups.weighted_ancestor() is None
